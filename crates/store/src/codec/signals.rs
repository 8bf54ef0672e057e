//! Encodes the hourly summaries of signals. Each day lists the ids of its own signals, so the signal table can gain
//! rows or change their order, and older days are still read correctly.

use gputhrift_ledger::{SignalSummaries, Summary};
use gputhrift_model::signal::Signal;

use crate::error::StoreError;
use gputhrift_ledger::varint::{Reader, Writer};

/// Each signal of a day has one bit in a mask.
const MOST_SIGNALS: usize = u64::BITS as usize;

const _: () = assert!(Signal::COUNT <= MOST_SIGNALS);

/// The signals of the days that formats 1 and 2 wrote, which have no list of their own. This list never changes.
pub fn implicit_ids() -> Vec<String> {
    let ids = [
        "utilization",
        "engine_active",
        "tensor_active",
        "dram_active",
        "memory_copy",
        "encoder",
        "decoder",
        "memory_used",
        "memory_free",
        "power",
    ];
    ids.map(str::to_owned).into()
}

/// The signals that [`write`] encodes, in order.
pub fn written_ids() -> Vec<String> {
    SignalSummaries::stored_signals().map(|signal| signal.id().to_owned()).collect()
}

/// `held` is the row's length in milliseconds. Most signals are reported for all of that time, or not at all.
pub fn write(summaries: &SignalSummaries, held: u32, out: &mut Writer) {
    // The places after the last stored signal stay empty, and take no room.
    let mut times = [0; Signal::COUNT];
    for (time, signal) in times.iter_mut().zip(SignalSummaries::stored_signals()) {
        *time = summaries[signal].time;
    }
    out.put_array(times, held);
    for (_, summary) in summaries.iter() {
        out.put(summary.sum);
        out.put(summary.max as u64);
    }
}

/// The signal at each position of one stored day.
pub struct SignalLayout {
    /// `None` for a signal that this program does not store. Its values are skipped.
    signals: Vec<Option<Signal>>,
    /// One bit for each position.
    positions: u64,
    pub unknown_ids: Vec<String>,
}

impl SignalLayout {
    pub fn new(ids: Vec<String>) -> Result<Self, StoreError> {
        if ids.len() > MOST_SIGNALS {
            return Err(StoreError::damaged("a day lists too many signals"));
        }
        let mut layout = Self { signals: Vec::new(), positions: 0, unknown_ids: Vec::new() };
        for id in ids {
            let signal = Signal::from_id(&id).filter(|signal| signal.is_stored());
            if signal.is_none() {
                layout.unknown_ids.push(id);
            }
            layout.signals.push(signal);
            layout.positions = layout.positions << 1 | 1;
        }
        Ok(layout)
    }

    #[inline]
    pub fn read(&self, summaries: &mut SignalSummaries, held: u32, from: &mut Reader) {
        let complete = from.take() & self.positions;
        let partial = from.take() & self.positions;
        // The times of the partly reported signals come before all sums, so they get a reader of their own.
        let mut times = from.clone();
        for _ in 0..partial.count_ones() {
            from.take();
        }
        let mut remaining = complete | partial;
        summaries.reserve(remaining.count_ones() as usize);
        while remaining != 0 {
            let position = remaining.trailing_zeros() as usize;
            remaining &= remaining - 1;
            let time = if partial >> position & 1 == 1 { times.take() as u32 } else { held };
            let summary = Summary { time, sum: from.take(), max: from.take() as i32 };
            if let Some(signal) = self.signals[position] {
                summaries.add(signal, summary);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_found_by_id_and_unknown_ones_are_skipped() {
        let layout =
            SignalLayout::new(["power", "from_the_future", "encoder", "utilization"].map(str::to_owned).into())
                .unwrap();
        let mut out = Writer::default();
        out.put_array([600, 250, 0, 300], 600);
        for number in [11, 12, 21, 22, 41, 42] {
            out.put(number);
        }
        let mut from = Reader::new(&out.0);
        let mut found = SignalSummaries::default();
        layout.read(&mut found, 600, &mut from);

        let mut expected = SignalSummaries::default();
        expected.add(Signal::Power, Summary { time: 600, sum: 11, max: 12 });
        expected.add(Signal::Utilization, Summary { time: 300, sum: 41, max: 42 });
        assert_eq!(found, expected);
        assert!(from.is_used_up());
        assert_eq!(layout.unknown_ids, ["from_the_future"]);
    }

    #[test]
    fn every_stored_signal_is_read_back() {
        let mut written = SignalSummaries::default();
        for (number, signal) in (1..).zip(SignalSummaries::stored_signals()) {
            let time = 200 * (1 + number % 3);
            written.add(signal, Summary { time, sum: 1_000 * u64::from(number), max: number as i32 });
        }
        let mut out = Writer::default();
        write(&written, 600, &mut out);
        let mut found = SignalSummaries::default();
        SignalLayout::new(written_ids()).unwrap().read(&mut found, 600, &mut Reader::new(&out.0));
        assert_eq!(found, written);
    }

    #[test]
    fn the_signals_of_older_formats_keep_their_ids() {
        assert_eq!(SignalLayout::new(implicit_ids()).unwrap().unknown_ids, [""; 0]);
    }
}
