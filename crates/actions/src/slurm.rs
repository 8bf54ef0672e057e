//! Stopping, signalling and writing to one Slurm job, through Slurm's commands.

use std::time::{Duration, Instant};

use gputhrift_model::keep::Keep;
use gputhrift_model::settings::{Action, SlurmSettings};
use gputhrift_reclaim::{Hindrance, Means, Step, Who};
use gputhrift_sources::slurm::commands::{Running, output, running_job};

use crate::wording::Message;

/// The controller may take a moment to show what it was told.
const READ_BACK_FOR: Duration = Duration::from_secs(3);

pub struct Slurm<'a>(pub &'a SlurmSettings);

/// An array's last task has the array's own raw id, which would stop all its tasks. So this is always `7`, `7_2` or `7+1`.
fn checked(id: &str) -> Result<&str, Hindrance> {
    let numbers: Vec<&str> = id.split(['_', '+']).collect();
    let is_an_id = numbers.len() <= 2
        && numbers
            .iter()
            .all(|number| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()));
    is_an_id.then_some(id).ok_or_else(|| Hindrance::Refused(format!("`{id}` is not the id of one job")))
}

impl Slurm<'_> {
    fn run(&self, program: &str, arguments: &[&str]) -> Result<String, Hindrance> {
        output(self.0, program, arguments).map_err(Hindrance::Failed)
    }

    /// `None` once this run is over, even if the job has begun another.
    fn same_run(&self, who: &Who) -> Result<Option<Running>, Hindrance> {
        let job = running_job(self.0, checked(&who.owner.workload)?).map_err(Hindrance::Failed)?;
        Ok(job
            .filter(|job| job.id == who.owner.workload && job.start == who.start && !job.condition.is_ending))
    }

    pub fn has_ended(&self, who: &Who) -> Result<bool, Hindrance> {
        Ok(self.same_run(who)?.is_none())
    }

    pub fn prepare(&self, who: &Who, action: Action) -> Result<Step, Hindrance> {
        let refuse = |cause: &str| Err(Hindrance::Refused(cause.to_owned()));
        let Some(job) = self.same_run(who)? else { return refuse("this run of it is over") };
        if job.condition != who.condition {
            return refuse("it has just been suspended, resumed or acknowledged");
        }
        // In a listing of all jobs, another user's comment can pass for this job's record.
        let names = [
            (&job.user, &who.owner.user),
            (&job.account, &who.owner.tenant),
            (&job.partition, &who.partition),
            (&job.qos, &who.qos),
        ];
        let differs = |(own, listed): (&String, &String)| {
            !own.is_empty() && !listed.split(',').any(|name| name.eq_ignore_ascii_case(own))
        };
        if names.into_iter().any(differs) || job.gpu_numbers.iter().any(|gpu| !who.gpu_numbers.contains(gpu))
        {
            return refuse("its owner, partition, QOS or GPUs are not those that it was judged by");
        }
        if action != Action::Cancel && !job.can_be_requeued {
            return refuse(
                "only a batch job without --no-requeue can be requeued; a policy with `action = \"cancel\"` would end it",
            );
        }
        let id = &job.id;
        let (description, undo) = match action {
            Action::Requeue => (
                format!("requeue job {id}"),
                "It is back in the queue, and starts again by itself.".to_owned(),
            ),
            Action::Hold => (format!("requeue and hold job {id}"), format!("scontrol release {id}")),
            _ => (
                format!("cancel job {id}"),
                format!("Submit it again; `sacct -XP -j {id} -o WorkDir,SubmitLine` shows where and how."),
            ),
        };
        Ok(Step { who: who.clone(), means: Means::Slurm(action), description, undo })
    }

    /// To the batch script and to every step.
    pub fn signal(&self, who: &Who, signal: &str) -> Result<(), Hindrance> {
        self.run("scancel", &["--full", &format!("--signal={signal}"), checked(&who.owner.workload)?])
            .map(drop)
    }

    pub fn stop(&self, who: &Who, action: Action) -> Result<(), Hindrance> {
        // One part of a heterogeneous job may have taken the others with it.
        if self.has_ended(who)? {
            return Ok(());
        }
        let id = checked(&who.owner.workload)?;
        match action {
            Action::Requeue => self.run("scontrol", &["requeue", id]),
            Action::Hold => self.run("scontrol", &["requeuehold", id]),
            _ => self.run("scancel", &[id]),
        }
        .map(drop)
    }

    /// `scancel` also succeeds when it has done nothing.
    pub fn has_stopped(&self, who: &Who) -> Result<bool, Hindrance> {
        let asked = Instant::now();
        while !self.has_ended(who)? {
            if asked.elapsed() > READ_BACK_FOR {
                return Ok(false);
            }
            std::thread::sleep(READ_BACK_FOR / 10);
        }
        Ok(true)
    }

    pub fn tell(&self, who: &Who, message: &Message) -> Result<(), Hindrance> {
        if self.has_ended(who)? {
            return Err(Hindrance::Refused("the job no longer runs".to_owned()));
        }
        let text = format!("gputhrift: {}\n{}", message.title, message.body);
        self.run("scontrol", &["notify", checked(&who.id)?, &text]).map(drop)
    }

    pub fn keep(&self, id: &str, keep: Option<&Keep>) -> Result<(), Hindrance> {
        let read = || {
            let job = running_job(self.0, checked(id)?).map_err(Hindrance::Failed)?;
            match job.ok_or_else(|| Hindrance::Refused(format!("no job {id} runs on a GPU")))? {
                job if job.id == id => Ok(job.condition.keep),
                job => {
                    Err(Hindrance::Refused(format!("{id} has tasks or parts; name one, such as {}", job.id)))
                }
            }
        };
        read()?;
        let listed = self.run("squeue", &["--noheader", "--all", "--jobs", id, "--format", "%i %k"])?;
        // It lists every part of a heterogeneous job.
        let own = |text: &'_ str| text.strip_prefix(&format!("{id} ")).map(str::to_owned);
        let comment =
            if id.contains('+') { listed.lines().find_map(own) } else { own(&listed) }.unwrap_or_default();
        let comment = Keep::comment_with(
            keep,
            Some(comment.trim()).filter(|&text| text != "(null)").unwrap_or_default(),
        );
        self.run("scontrol", &["update", &format!("JobId={id}"), &format!("Comment={comment}")]).map_err(
            |hindrance| match hindrance {
                Hindrance::Failed(cause) if cause.contains("Invalid user id") => Hindrance::Failed(format!(
                    "Slurm lets only the owner of job {id}, or an operator, answer for it"
                )),
                other => other,
            },
        )?;
        if read()?.as_ref() == keep {
            Ok(())
        } else {
            Err(Hindrance::Failed(format!("Slurm did not take the comment of job {id}")))
        }
    }
}
