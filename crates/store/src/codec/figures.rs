//! Encodes one GPU's numbers for one day, as one section in each part. Times are relative to the start of the day.
//!
//! This is the stored encoding. A change needs a new `DAY_VERSION` and a new store format, and the old encoding must
//! stay readable.

use gputhrift_ledger::{
    CardHour, CardRecord, FiveMinutes, Holding, HoldingData, HourRow, Span, SpanLists, Spans, State,
};
use gputhrift_model::time::{Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::units::{GpuTime, Share};

use super::signals::{self, SignalLayout};
use gputhrift_ledger::varint::{Reader, Writer};

const FIVE_MINUTES: u32 = 5 * MINUTE as u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// When the GPU was present, who held it, and the uncut spans.
    Times,
    Hours,
    Signals,
    /// The spans as they are cut at every slot, which only a writer needs.
    Pieces,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Times, Self::Hours, Self::Signals, Self::Pieces];
}

/// Holds the start of the day.
#[derive(Clone, Copy)]
pub struct DayCodec(pub Millis);

impl DayCodec {
    pub fn write(self, part: Part, record: &CardRecord, out: &mut Writer) {
        match part {
            Part::Times => {
                self.put_times(&record.present, out);
                self.put_times(&record.measured, out);
            }
            Part::Hours => put_list(&record.hours.to_vec(), out, |hour, out| self.put_hour(hour, out)),
            Part::Signals | Part::Pieces => {}
        }
        for holding in record.holdings.iter().chain(&record.beside) {
            match part {
                Part::Times => {
                    put_list(&holding.shares, out, |&(time, share), out| {
                        self.put_time(time, out);
                        out.put(share.0.into());
                    });
                    self.put_times(&holding.contradicted, out);
                    let mut whole = holding.clone();
                    whole.join_spans();
                    self.put_spans(&whole, out);
                }
                Part::Hours => put_list(&holding.hours.to_vec(), out, |row, out| self.put_row(row, out)),
                Part::Signals => {
                    for row in &holding.hours {
                        put_signals(&row, out);
                    }
                }
                Part::Pieces => self.put_spans(holding, out),
            }
        }
    }

    /// Reads [`Part::Times`].
    pub fn read_times(self, record: &mut CardRecord, with_spans: bool, from: &mut Reader) {
        (record.present, record.measured) = (self.times(from), self.times(from));
        let mut lists = SpanLists::default();
        for holding in record.holdings.iter_mut().chain(&mut record.beside) {
            let holding: &mut HoldingData = holding;
            holding.shares = (0..from.take_count()).map(|_| (self.time(from), Share(from.take() as u32))).collect();
            holding.contradicted = self.times(from);
            self.spans(&mut lists, from);
            if with_spans {
                holding.spans = Spans::from(&lists);
            }
        }
    }

    /// Reads [`Part::Hours`], together with [`Part::Signals`] if that is given.
    pub fn read_hours(
        self,
        record: &mut CardRecord,
        from: &mut Reader,
        mut signals: Option<(&SignalLayout, &mut Reader)>,
    ) {
        record.hours = (0..from.take_count()).map(|_| self.hour(from)).collect();
        for holding in record.holdings.iter_mut().chain(&mut record.beside) {
            let rows = (0..from.take_count()).map(|_| {
                let mut row = self.row(from);
                if let Some((layout, from)) = &mut signals {
                    take_signals(&mut row, layout, from);
                }
                row
            });
            holding.hours = rows.collect();
        }
    }

    /// Reads [`Part::Pieces`], whose spans replace those of [`Part::Times`].
    pub fn read_pieces(self, record: &mut CardRecord, from: &mut Reader) {
        let mut lists = SpanLists::default();
        for holding in record.holdings.iter_mut().chain(&mut record.beside) {
            self.spans(&mut lists, from);
            holding.spans = Spans::from(&lists);
        }
    }

    /// Reads only the time and the energy of [`Part::Hours`], and sums the hours between two cuts into one row.
    pub fn read_sums(self, record: &mut CardRecord, cuts: &[Millis], from: &mut Reader) {
        let are_together = |a: Millis, b: Millis| !cuts.iter().any(|&cut| a < cut && cut <= b);
        let mut hours: Vec<CardHour> = Vec::new();
        for _ in 0..from.take_count() {
            let hour = self.hour(from);
            match hours.last_mut().filter(|sum| are_together(sum.slot, hour.slot)) {
                Some(sum) => {
                    sum.present += hour.present;
                    sum.metered += hour.metered;
                    sum.unallocated += hour.unallocated;
                    sum.microjoules += hour.microjoules;
                }
                None => hours.push(hour),
            }
        }
        record.hours = hours.into();
        for holding in record.holdings.iter_mut().chain(&mut record.beside) {
            let mut rows: Vec<HourRow> = Vec::new();
            for _ in 0..from.take_count() {
                let (slot, share, states, useful) = self.row_parts(from);
                match rows.last_mut().filter(|sum| sum.share == share && are_together(sum.slot, slot)) {
                    Some(sum) => {
                        for (sum, time) in sum.states.iter_mut().zip(states) {
                            *sum += time;
                        }
                        sum.useful += useful;
                    }
                    None => rows.push(HourRow { slot, share, states, useful, ..HourRow::default() }),
                }
            }
            holding.hours = rows.into();
        }
    }

    fn put_moment(self, at: Millis, out: &mut Writer) {
        out.put(u64::try_from(at - self.0).expect("a day's records have no time before that day"));
    }

    #[inline]
    fn moment(self, from: &mut Reader) -> Millis {
        self.0 + Millis::from(from.take() as u32)
    }

    fn put_time(self, time: Interval, out: &mut Writer) {
        self.put_moment(time.start, out);
        self.put_moment(time.end, out);
    }

    #[inline(always)]
    fn time(self, from: &mut Reader) -> Interval {
        Interval::new(self.moment(from), self.moment(from))
    }

    fn put_times(self, times: &IntervalSet, out: &mut Writer) {
        put_list(&times.iter().collect::<Vec<_>>(), out, |&time, out| self.put_time(time, out));
    }

    fn times(self, from: &mut Reader) -> IntervalSet {
        let mut times = IntervalSet::default();
        for _ in 0..from.take_count() {
            times.push(self.time(from));
        }
        times
    }

    fn put_hour(self, hour: &CardHour, out: &mut Writer) {
        self.put_moment(hour.slot, out);
        out.put(hour.present.into());
        out.put_array([hour.reporting, hour.metered], hour.present);
        out.put(hour.unallocated.0 as u64);
        out.put(hour.microjoules);
        out.put(hour.power_limit_mw.map_or(0, |limit| limit as u64 + 1));
        out.put_array(hour.power_histogram, hour.present);
    }

    #[inline(always)]
    fn hour(self, from: &mut Reader) -> CardHour {
        let slot = self.moment(from);
        let present = from.take() as u32;
        let [reporting, metered] = from.take_array(present);
        CardHour {
            slot,
            present,
            reporting,
            metered,
            unallocated: GpuTime((from.take() as i64).into()),
            microjoules: from.take(),
            power_limit_mw: from.take().checked_sub(1).map(|limit| limit as i32),
            power_histogram: from.take_array(present),
        }
    }

    fn put_row(self, row: &HourRow, out: &mut Writer) {
        self.put_moment(row.slot, out);
        out.put(row.share.0.into());
        out.put_array(row.states, 12 * FIVE_MINUTES);
        out.put(row.useful);
    }

    #[inline(always)]
    fn row_parts(self, from: &mut Reader) -> (Millis, Share, [u32; 5], u64) {
        (self.moment(from), Share(from.take() as u32), from.take_array(12 * FIVE_MINUTES), from.take())
    }

    #[inline(always)]
    fn row(self, from: &mut Reader) -> HourRow {
        let (slot, share, states, useful) = self.row_parts(from);
        HourRow { slot, share, states, useful, ..HourRow::default() }
    }

    fn put_spans(self, holding: &Holding, out: &mut Writer) {
        let put = |span: &Span, out: &mut Writer| {
            self.put_time(span.interval, out);
            out.put(span.state as u64);
            out.put_array(span.sums.map(|(_, time)| time as u32), span.interval.length() as u32);
            for &(sum, _) in span.sums.iter() {
                out.put(sum as u64);
            }
            put_list(span.memory_mib.as_slice(), out, |&(first, last), out| {
                out.put(first as u64);
                out.put(last as u64);
            });
            put_list(span.worked.as_slice(), out, |&time, out| self.put_time(time, out));
        };
        for spans in holding.spans.unpack().each_mut() {
            put_list(spans, out, put);
        }
    }

    /// Replaces the contents of `lists`.
    fn spans(self, lists: &mut SpanLists, from: &mut Reader) {
        for list in lists.each_mut() {
            list.clear();
            list.extend((0..from.take_count()).map(|_| self.span(from)));
        }
    }

    #[inline(always)]
    fn span(self, from: &mut Reader) -> Span {
        let interval = self.time(from);
        Span {
            interval,
            state: State::ALL.get(from.take() as usize).copied().unwrap_or(State::Unmeasured),
            sums: from.take_array(interval.length() as u32).map(|time| (from.take() as i64, time.into())),
            memory_mib: (from.take() > 0).then(|| (from.take() as i32, from.take() as i32)),
            worked: (from.take() > 0).then(|| self.time(from)),
        }
    }
}

fn put_list<T>(items: &[T], out: &mut Writer, put: impl Fn(&T, &mut Writer)) {
    out.put(items.len() as u64);
    for item in items.iter() {
        put(item, out);
    }
}

fn put_signals(row: &HourRow, out: &mut Writer) {
    let held = row.states.iter().sum();
    signals::write(&row.signals, held, out);
    out.put_array(row.activity_histogram, held);
    out.put_array(row.five_minutes.map(|part| part.time), FIVE_MINUTES);
    out.put_array(row.five_minutes.map(|part| part.sum), 0);
}

#[inline]
fn take_signals(row: &mut HourRow, layout: &SignalLayout, from: &mut Reader) {
    let held = row.states.iter().fold(0, |held: u32, &time| held.saturating_add(time));
    layout.read(&mut row.signals, held, from);
    row.activity_histogram = from.take_array(held);
    let times = from.take_array::<12>(FIVE_MINUTES);
    let sums = from.take_array::<12>(0);
    row.five_minutes = std::array::from_fn(|part| FiveMinutes { sum: sums[part], time: times[part] });
}
