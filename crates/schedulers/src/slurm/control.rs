//! Stops, signals and writes to Slurm jobs, through Slurm's commands.

use std::time::{Duration, Instant};

use gputhrift_model::keep::Keep;
use gputhrift_model::roster::control::Action;
use gputhrift_model::roster::control::{ActionError, RunRef, StopMethod, StopProgress, StopStep};
use gputhrift_model::time::Millis;

use super::commands::output;
use super::controller::{RunningJob, running_job};
use crate::scheduler::{Control, WorkloadMessage, refuse};
use crate::settings::SlurmSettings;

/// The controller may take a moment to show a change.
const READ_BACK_FOR: Duration = Duration::from_secs(3);
const RUN_HAS_ENDED: &str = "this run of the job has ended";

pub struct SlurmControl<'a>(pub &'a SlurmSettings);

/// An array's last task has the array's own raw id, which would stop all its tasks. So this is always `7`, `7_2` or
/// `7+1`.
fn checked(id: &str) -> Result<&str, ActionError> {
    let numbers: Vec<&str> = id.split(['_', '+']).collect();
    let is_an_id = numbers.len() <= 2
        && numbers.iter().all(|number| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()));
    if !is_an_id {
        return refuse(format!("`{id}` is not the id of one job"));
    }
    Ok(id)
}

impl SlurmControl<'_> {
    fn run(&self, program: &str, arguments: &[&str]) -> Result<(), ActionError> {
        output(self.0, program, arguments).map(drop).map_err(ActionError::failed)
    }

    /// `None` once this run has given back its GPUs, even if the job has begun another.
    fn holding_run(&self, who: &RunRef) -> Result<Option<RunningJob>, ActionError> {
        let job = running_job(self.0, checked(&who.owner.workload)?).map_err(ActionError::failed)?;
        Ok(job.filter(|job| job.id == who.owner.workload && job.start == who.start))
    }

    /// `None` once this run is over or completing.
    fn same_run(&self, who: &RunRef) -> Result<Option<RunningJob>, ActionError> {
        Ok(self.holding_run(who)?.filter(|job| !job.condition.is_ending))
    }

    fn has_ended(&self, who: &RunRef) -> Result<bool, ActionError> {
        Ok(self.same_run(who)?.is_none())
    }

    fn step_for(&self, who: &RunRef, action: Action) -> Result<StopStep, ActionError> {
        let Some(job) = self.same_run(who)? else { return refuse(RUN_HAS_ENDED) };
        if job.condition != who.condition {
            return refuse("the job has just been suspended, resumed or acknowledged");
        }
        // A saved listing among the inputs may hold an imitation of this job's record.
        let names = [
            (&job.user, &who.owner.user),
            (&job.account, &who.owner.tenant),
            (&job.partition, &who.partition),
            (&job.qos, &who.qos),
        ];
        let differs = |(own, listed): (&String, &String)| {
            !own.is_empty() && !listed.split(',').any(|name| name.eq_ignore_ascii_case(own))
        };
        if names.into_iter().any(differs) || job.gpu_numbers.iter().any(|gpu| !who.gpu_numbers.contains(gpu)) {
            return refuse("the job's owner, partition, QOS or GPUs differ from the ones that reclaim evaluated");
        }
        if action != Action::Cancel && !job.can_be_requeued {
            return refuse(
                "Slurm cannot requeue an interactive job or a job with --no-requeue; to cancel such jobs \
                 instead, set `action = \"cancel\"` in a policy",
            );
        }
        let id = &job.id;
        let (description, undo) = match action {
            Action::Requeue => (
                format!("requeue job {id}"),
                "The job is back in the queue, and will start again automatically.".to_owned(),
            ),
            Action::Hold => (format!("requeue and hold job {id}"), format!("scontrol release {id}")),
            _ => (
                format!("cancel job {id}"),
                format!(
                    "Submit the job again. `sacct -XP -j {id} -o WorkDir,SubmitLine` shows its folder and its command."
                ),
            ),
        };
        Ok(StopStep { who: who.clone(), method: StopMethod::Slurm(action), description, undo, is_watched: false })
    }

    /// `scancel` also succeeds when it has done nothing.
    fn progress_of(&self, who: &RunRef) -> Result<StopProgress, ActionError> {
        let asked = Instant::now();
        while let Some(job) = self.holding_run(who)? {
            if asked.elapsed() > READ_BACK_FOR {
                return Ok(if job.condition.is_ending { StopProgress::Ending(None) } else { StopProgress::Untouched });
            }
            std::thread::sleep(READ_BACK_FOR / 10);
        }
        Ok(StopProgress::Released)
    }

    /// Refuses the id of a whole array or heterogeneous job.
    fn single_job(&self, id: &str) -> Result<RunningJob, ActionError> {
        match running_job(self.0, checked(id)?).map_err(ActionError::failed)? {
            Some(job) if job.id == id => Ok(job),
            Some(job) => refuse(format!("job {id} has several tasks or components; name one, such as {}", job.id)),
            None => refuse(format!("no job {id} is running")),
        }
    }
}

impl Control for SlurmControl<'_> {
    fn prepare(&self, members: &[&RunRef], action: Action, _: Millis) -> Result<Vec<StopStep>, ActionError> {
        members.iter().map(|who| self.step_for(who, action)).collect()
    }

    /// The signal goes to the batch script and to every step.
    fn signal(&self, who: &RunRef, signal: &str) -> Result<(), ActionError> {
        self.run("scancel", &["--full", &format!("--signal={signal}"), checked(&who.owner.workload)?])
    }

    fn stop(&self, step: &StopStep) -> Result<(), ActionError> {
        let StopMethod::Slurm(action) = step.method else {
            return Err(ActionError::failed("the recorded step is not meant for a Slurm job"));
        };
        // Stopping one component of a heterogeneous job may have stopped the others.
        if self.has_ended(&step.who)? {
            return Ok(());
        }
        let id = checked(&step.who.owner.workload)?;
        match action {
            Action::Requeue => self.run("scontrol", &["requeue", id]),
            Action::Hold => self.run("scontrol", &["requeuehold", id]),
            _ => self.run("scancel", &[id]),
        }
    }

    fn progress(&self, steps: &[StopStep]) -> Result<Vec<StopProgress>, ActionError> {
        steps.iter().map(|step| self.progress_of(&step.who)).collect()
    }

    fn undo(&self, _: &StopStep) -> Result<(), ActionError> {
        refuse("Slurm cannot undo a cancellation")
    }

    fn keep_request(&self, who: &RunRef) -> Result<Option<Keep>, ActionError> {
        let job = match who.start {
            Some(_) => self.same_run(who)?,
            None => running_job(self.0, checked(&who.owner.workload)?).map_err(ActionError::failed)?,
        };
        Ok(job.and_then(|job| job.condition.keep))
    }

    fn keep(&self, who: &RunRef, keep: Option<&Keep>) -> Result<(), ActionError> {
        if who.start.is_some() && self.has_ended(who)? {
            return refuse(RUN_HAS_ENDED);
        }
        let id = &who.owner.workload;
        let comment = Keep::comment_with(keep, &self.single_job(id)?.comment);
        if let Err(error) =
            output(self.0, "scontrol", &["update", &format!("JobId={id}"), &format!("Comment={comment}")])
        {
            if error.slurm_said("Invalid user id") {
                return Err(ActionError::failed(format!(
                    "only the owner of job {id}, or a Slurm operator, may acknowledge it"
                )));
            }
            return Err(ActionError::failed(error));
        }
        if self.single_job(id)?.condition.keep.as_ref() != keep {
            return Err(ActionError::failed(format!("Slurm did not save the new comment of job {id}")));
        }
        Ok(())
    }

    fn post(&self, who: &RunRef, message: &WorkloadMessage, _: Millis) -> Result<(), ActionError> {
        if self.has_ended(who)? {
            return refuse(RUN_HAS_ENDED);
        }
        self.run("scontrol", &["notify", checked(&who.id)?, &format!("gputhrift: {}", message.text)])
    }
}
