//! Reads servers one UTC day at a time, each with a margin on both sides.

use gputhrift_model::time::{self, DAY, HOUR, Interval, MINUTE, Millis};
use gputhrift_model::warning::Code;
use gputhrift_sources::prometheus;
use gputhrift_store::Notes;

use super::{Pass, Run, notes};
use crate::inputs::USUAL_ACCOUNTING;
use crate::judging::{Frame, refuse_the_future};
use crate::period::Period;
use crate::{Error, Inputs, Request, caveats};

impl Run<'_> {
    pub(super) fn catch_up(&mut self) -> Result<(), Error> {
        // First, so that what only the scheduler knows is kept even if all else fails.
        self.noted_runs = notes::take(&mut self.store, self.inputs, self.request, self.progress)?;
        let (now, margin, settled) = (self.request.now, self.request.margin(), self.cursor.settled);
        let (from, to) = self.request.period.ends(now);
        refuse_the_future(from, self.request)?;
        let (start, mut awaits_samples) = match from.or(settled) {
            Some(start) => (start, false),
            None => self.beginning()?,
        };
        let mut all =
            Interval::new(start.max(time::floor(self.oldest_kept(), DAY)), to.unwrap_or(now).min(now));
        let notes = notes::since(&mut self.store, self.inputs, all.start - margin)?;
        let days = (time::floor(all.start, DAY)..all.end).step_by(DAY as usize);
        for day in days.map(|day| Interval::new(day, day + DAY)) {
            let Some(time) = day.intersect(all) else { continue };
            let Some(pass) = self.pass(time, awaits_samples, &notes)? else { continue };
            if std::mem::take(&mut awaits_samples) {
                all.start = pass.time.start;
            }
            // A window that starts beyond the cursor leaves time between for the next run.
            if settled.is_none_or(|settled| start <= settled) {
                self.cursor.settled = Some(time::floor(time.end.min(now - margin), HOUR).max(all.start));
            }
            self.commit(pass)?;
        }
        notes::forget(&mut self.store, self.inputs, self.cursor.settled.unwrap_or(0))
    }

    /// Where a first run starts, and whether that is only a time before the first sample.
    fn beginning(&self) -> Result<(Millis, bool), Error> {
        let (clusters, now) = (&self.inputs.clusters, self.request.now);
        let servers = clusters
            .iter()
            .filter_map(|cluster| Some((cluster.prometheus.url.as_ref()?, &cluster.prometheus)));
        let oldest =
            servers.map(|(url, settings)| prometheus::oldest(url, settings, &self.inputs.secrets, now));
        match oldest.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min() {
            Some(oldest) => Ok((oldest, true)),
            None if clusters.iter().any(|cluster| cluster.slurm.enabled) => Ok((time::floor(now - USUAL_ACCOUNTING, DAY), false)),
            None if clusters.iter().any(|cluster| cluster.kubernetes.enabled) => Ok((now - MINUTE, false)),
            None => Err(Error::BadInput(
                "the server has no dcgm-exporter samples in the last three years. Check the tenant header and the selector, and that \
                 DCGM_FI_DEV_GPU_UTIL is scraped"
                    .to_owned(),
            )),
        }
    }

    /// `None` if it `awaits_samples`, and none has come by the end of this time.
    fn pass(
        &mut self,
        mut time: Interval,
        awaits_samples: bool,
        notes: &[Notes],
    ) -> Result<Option<Pass>, Error> {
        let during = |time: Interval| Request {
            period: Period::Between { from: Some(time.start), to: Some(time.end) },
            ..self.request.clone()
        };
        let inputs = Inputs { may_be_empty: true, ..self.inputs.clone() };
        let (mut telemetry, _) =
            inputs.read(self.request.read_options(), &mut during(time), self.progress)?;
        let margin = self.request.margin();
        let seen = Interval::new(time.start - margin, (time.end + margin).min(self.request.now));
        if awaits_samples {
            let Some(first) = telemetry.census().sampled.filter(|sampled| sampled.start < time.end) else {
                return Ok(None);
            };
            time.start = time.start.max(first.start);
        }
        if notes.iter().any(|notes| notes.since > Some(time.start)) {
            // Notes know nothing of what was gone before the first of them.
            let said = caveats::of_roster(
                self.inputs,
                &telemetry.roster,
                &[],
                Some(time),
                &self.request.settings.timezone,
            );
            telemetry.warnings.extend(said.into_iter().filter(|warning| warning.code == Code::Snapshot));
        }
        notes::recall(&mut telemetry, notes, seen);
        let request = during(time);
        let mut frame = Frame::new(&telemetry, &request)?;
        frame.names_owners |= self.cursor.names_owners;
        self.cursor.names_owners = frame.names_owners;
        let cards = frame.judge(&self.catalog, Some(&|_| time), self.progress)?;
        Ok(Some(Pass { telemetry, cards, time, seen }))
    }
}
