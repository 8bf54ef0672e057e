//! The metrics that are read, under their names before and since DCGM 4.6.

use gputhrift_model::signal::{Readings, Signal};
use gputhrift_model::time::Millis;

use crate::collector::{SeriesRef, Sink};
use crate::error::SourceError;

pub const PREFIX: &str = "DCGM_FI_";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// With the factor that brings it to the signal's unit.
    Scaled(Signal, f64),
    /// A utilisation that some exporters give as a percentage and others as a fraction.
    UtilisationRatio,
    /// It only shows that the device reports.
    Other,
}

const PERCENT: f64 = 0.01;
const BYTES: f64 = 1.0 / 1_048_576.0;

const METRICS: [(&str, Metric); 19] = [
    ("DEV_GPU_UTIL", Metric::Scaled(Signal::Utilisation, PERCENT)),
    ("DEV_GPU_UTIL_RATIO", Metric::UtilisationRatio),
    ("PROF_GR_ENGINE_ACTIVE", Metric::Scaled(Signal::Engine, 1.0)),
    ("PROF_GR_ENGINE_UTIL_RATIO", Metric::Scaled(Signal::Engine, 1.0)),
    ("PROF_PIPE_TENSOR_ACTIVE", Metric::Scaled(Signal::Tensor, 1.0)),
    ("PROF_TENSOR_UTIL_RATIO", Metric::Scaled(Signal::Tensor, 1.0)),
    ("PROF_DRAM_ACTIVE", Metric::Scaled(Signal::Dram, 1.0)),
    ("PROF_DRAM_UTIL_RATIO", Metric::Scaled(Signal::Dram, 1.0)),
    ("DEV_MEM_COPY_UTIL", Metric::Scaled(Signal::MemoryCopy, PERCENT)),
    ("DEV_ENC_UTIL", Metric::Scaled(Signal::Encoder, PERCENT)),
    ("DEV_DEC_UTIL", Metric::Scaled(Signal::Decoder, PERCENT)),
    ("DEV_FB_USED", Metric::Scaled(Signal::MemoryUsed, 1.0)),
    ("DEV_FB_USED_BYTES", Metric::Scaled(Signal::MemoryUsed, BYTES)),
    ("DEV_FB_FREE", Metric::Scaled(Signal::MemoryFree, 1.0)),
    ("DEV_FB_FREE_BYTES", Metric::Scaled(Signal::MemoryFree, BYTES)),
    ("DEV_POWER_USAGE", Metric::Scaled(Signal::Power, 1.0)),
    ("DEV_BOARD_POWER_WATTS", Metric::Scaled(Signal::Power, 1.0)),
    ("DEV_POWER_MGMT_LIMIT", Metric::Scaled(Signal::PowerLimit, 1.0)),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", Metric::Scaled(Signal::Energy, 1e-3)),
];

pub fn names() -> impl Iterator<Item = String> {
    METRICS.iter().map(|(name, _)| format!("{PREFIX}{name}"))
}

impl Metric {
    /// `None` for a name that is not DCGM's.
    pub fn named(name: &[u8]) -> Option<Self> {
        let field = name.strip_prefix(PREFIX.as_bytes())?;
        Some(
            METRICS
                .iter()
                .find(|(known, _)| known.as_bytes() == field)
                .map_or(Self::Other, |&(_, metric)| metric),
        )
    }

    #[inline]
    pub fn push(self, sink: &mut Sink, series: SeriesRef, at: Millis, value: f64) -> Result<(), SourceError> {
        let mut readings = Readings::NONE;
        match self {
            Self::Scaled(signal, factor) => {
                sink.read(&mut readings, signal, value * factor, (at, series, value))
            }
            Self::UtilisationRatio => {
                sink.read(&mut readings, Signal::Utilisation, value * PERCENT, (at, series, value));
                return sink.push_unsettled(series, at, readings, value);
            }
            Self::Other => {}
        }
        sink.push(series, at, readings)
    }
}
