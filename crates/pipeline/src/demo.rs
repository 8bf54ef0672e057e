//! The simulated month, as input for the real pipeline and as example files.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};
use gputhrift_fleetsim::formats::{self, Clock, CsvStream};
use gputhrift_fleetsim::{Fleet, Spec, site};
use gputhrift_model::settings::{Settings, SiteSettings};
use gputhrift_model::time::{DAY, HOUR, Interval, Millis};
use gputhrift_sources::Input;

use crate::error::Error;
use crate::files::{DEFAULT_SETTINGS, Drafts};
use crate::inputs::Inputs;

pub const MONTH_FILE: &str = "month.csv.gz";
const SETTINGS: &str = include_str!("../data/example-settings.toml");
const EXAMPLES: [(&str, &str); 3] = [
    (DEFAULT_SETTINGS, SETTINGS),
    ("planning/workloads.csv", include_str!("../data/example-workloads.csv")),
    ("planning/fleet.csv", include_str!("../data/example-fleet.csv")),
];

pub struct Demo(Arc<Fleet>);

impl Default for Demo {
    fn default() -> Self {
        Self(Arc::new(Fleet::new(Spec::demo())))
    }
}

impl Demo {
    /// The demo's own present, so that it does not depend on this machine's clock.
    pub fn now(&self) -> Millis {
        self.0.spec.times.end
    }

    /// Without the paths of the site's tables, which are among the inputs.
    pub fn settings() -> Settings {
        Settings { site: SiteSettings::default(), ..Settings::parse(SETTINGS).expect("a test parses them") }
    }

    pub fn inputs(&self) -> Inputs {
        let site =
            self.site().into_iter().map(|(name, text)| Input::bytes(name, text.into_bytes())).collect();
        Inputs {
            streams: vec![table("the simulator", self.0.clone())],
            site,
            simulated: true,
            ..Inputs::default()
        }
    }

    fn site(&self) -> Vec<(&'static str, String)> {
        site::tables(self.0.spec.seed, self.0.spec.times, false)
    }

    /// Writes the month, a settings file, the site's tables, tables to plan from, and six hours of two nodes in every format. Replaces nothing.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let formats_folder = folder.join("formats");
        let excerpts = excerpts(&self.excerpt())
            .map_err(|error| Error::Failure(format!("cannot make the examples: {error}")))?;
        let mut files: Vec<_> =
            excerpts.into_iter().map(|(name, bytes)| (formats_folder.join(name), bytes)).collect();
        files.extend(EXAMPLES.map(|(name, text)| (folder.join(name), text.into())));
        files.extend(
            self.site().into_iter().map(|(name, text)| (folder.join("site").join(name), text.into())),
        );
        let month = folder.join(MONTH_FILE);
        // A write that was interrupted can be repeated.
        let others =
            files.iter().filter(|(path, bytes)| !std::fs::read(path).is_ok_and(|found| found == *bytes));
        if let Some(taken) =
            others.map(|(path, _)| path).chain([&month]).find(|path| path.symlink_metadata().is_ok())
        {
            return Err(Error::BadInput(format!("{} exists; give --write a new folder", taken.display())));
        }
        let mut drafts = Drafts::default();
        files.iter().try_for_each(|(path, bytes)| drafts.add_bytes(path, bytes))?;
        drafts.add(&month, |file| {
            let mut packer = GzEncoder::new(file, Compression::new(2));
            io::copy(&mut CsvStream::new(self.0.clone(), b','), &mut packer)?;
            packer.try_finish()
        })?;
        drafts.commit()
    }

    fn excerpt(&self) -> Fleet {
        let start = self.0.spec.times.start + 9 * DAY;
        let mut fleet = self.0.during(Interval::new(start, start + 6 * HOUR));
        fleet.devices.retain(|device| device.node == "a100-01" || device.node == "mig-01" && device.gpu == 0);
        fleet
    }
}

/// A fleet's telemetry table, made as it is read.
pub fn table(name: &str, fleet: Arc<Fleet>) -> Input {
    const TYPICAL_ROW_BYTES: i64 = 92;
    let rows = fleet.devices.len() as i64 * fleet.spec.times.length() / fleet.spec.step;
    Input::new(name, (rows * TYPICAL_ROW_BYTES) as u64, move || Ok(CsvStream::new(fleet.clone(), b',')))
}

/// The same samples in each format, and one scrape.
pub fn excerpts(fleet: &Fleet) -> io::Result<Vec<(&'static str, Vec<u8>)>> {
    let delimited = |delimiter: u8| {
        let mut bytes = Vec::new();
        CsvStream::new(Arc::new(fleet.clone()), delimiter).read_to_end(&mut bytes).map(|_| bytes)
    };
    let start = fleet.spec.times.start;
    Ok(vec![
        ("table.csv", delimited(b',')?),
        ("table.tsv", delimited(b'\t')?),
        ("table.xlsx", formats::xlsx(fleet).map_err(io::Error::other)?),
        ("table.parquet", formats::parquet(fleet).map_err(io::Error::other)?),
        ("openmetrics.om", formats::exposition(fleet, Clock::Seconds).into()),
        ("prometheus-text.prom", formats::exposition(fleet, Clock::Milliseconds).into()),
        ("api-reply.json", formats::api_reply(fleet).into()),
        (
            "single-scrape.prom",
            formats::exposition(&fleet.during(Interval::new(start, start + 1)), Clock::None).into(),
        ),
    ])
}
