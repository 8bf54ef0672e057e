//! What to do about a finding, and what could go wrong.

use gputhrift_ledger::{Allocation, Attribution, View};
use gputhrift_model::settings::Settings;
use gputhrift_model::telemetry::{Owner, WorkloadKind};
use gputhrift_model::words::{count, duration, moment};

use super::waste::{Pattern, Waste};

pub struct Advice {
    pub fix: String,
    pub command: Option<String>,
    pub risk: &'static str,
}

pub fn for_waste(waste: &Waste, view: &View, settings: &Settings) -> Advice {
    let advice = |fix: String, risk| Advice { fix, command: None, risk };
    let wait = duration(settings.idle.wait);
    let lost_state =
        "Stopping a workload loses whatever it holds in memory, and a paused one may be about to resume.";
    match (waste.pattern, waste.ongoing_since) {
        (Pattern::Suspect, _) => advice(
            "Export DCGM_FI_PROF_DRAM_ACTIVE or DCGM_FI_DEV_MEM_COPY_UTIL, which tell a hang from \
             real work."
                .to_owned(),
            "This may be healthy work. Do not stop it on this evidence.",
        ),
        _ if waste.latest.attribution == Attribution::Unattributed => advice(
            "Nothing names a holder. Look with nvidia-smi on the node; if the card is free, give it \
             work or give it back."
                .to_owned(),
            "The card may be free already, and kept as headroom on purpose.",
        ),
        (Pattern::PartlyUsed, _) => {
            advice(fewer_gpus(waste, view), "A GPU with no activity may still hold data that the job needs.")
        }
        (_, Some(since)) => {
            let Allocation { cluster, owner, subject, .. } = waste.latest;
            let place = if cluster.is_empty() { String::new() } else { format!(" in the cluster {cluster}") };
            let fix = format!(
                "It has been so since {}, up to the end of the data. Check that it still is, tell its \
                 owner, and stop it{place}.",
                moment(since, view.zone)
            );
            // Pasted against the wrong cluster, it would stop a namesake.
            let has_no_namesake = owner.subject().as_ref() == Some(subject);
            Advice { fix, command: stop_command(owner).filter(|_| has_no_namesake), risk: lost_state }
        }
        (Pattern::Stuck, None) => advice(
            format!(
                "Give the job's collective operations a time-out of {wait} or less, so that a hang ends \
                 it."
            ),
            "A kernel that computes in its registers alone, at low power, looks the same as a hang.",
        ),
        (Pattern::Dormant, None) => advice(
            format!(
                "Have it release its GPUs after {wait} without work: an idle time-out, scaling to zero, \
                 a job that exits when done, or `gputhrift reclaim`."
            ),
            lost_state,
        ),
    }
}

fn fewer_gpus(waste: &Waste, view: &View) -> String {
    let holdings = &waste.latest.holdings;
    let used = holdings.iter().filter(|&&id| view.ledger.holding(id).worked.is_some()).count();
    if used == holdings.len() || used == 0 {
        return "Its GPUs work at different times. Split it into steps that each ask for the GPUs they use."
            .to_owned();
    }
    let setting = match waste.latest.owner.kind {
        _ if holdings.iter().any(|&id| view.ledger.holding(id).instance.is_some()) => String::new(),
        WorkloadKind::Pod => format!(" (nvidia.com/gpu: {used})"),
        WorkloadKind::SlurmJob => format!(" (--gpus={used})"),
        WorkloadKind::Other => String::new(),
    };
    format!(
        "Ask for {}{setting} instead of {}, or make the program use them all.",
        count(used, "GPU"),
        holdings.len()
    )
}

/// `None` where the scheduler is unknown, or a name could not be pasted safely.
fn stop_command(owner: &Owner) -> Option<String> {
    let quoted = |name: &str| {
        let is_plain = !name.is_empty() && !name.starts_with('-') && !name.contains(char::is_control);
        shlex::try_quote(name).ok().filter(|_| is_plain).map(String::from)
    };
    match owner.kind {
        WorkloadKind::Pod => {
            Some(format!("kubectl delete pod -n {} {}", quoted(&owner.namespace)?, quoted(&owner.workload)?))
        }
        WorkloadKind::SlurmJob => Some(format!("scancel {}", quoted(&owner.workload)?)),
        WorkloadKind::Other => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_argument() {
        let pod = |name: &str| Owner {
            namespace: "ml".into(),
            workload: name.into(),
            kind: WorkloadKind::Pod,
            ..Owner::default()
        };
        assert_eq!(stop_command(&pod("web-0")).unwrap(), "kubectl delete pod -n ml web-0");
        let hostile = "a'; rm -rf $HOME #";
        assert_eq!(shlex::split(&stop_command(&pod(hostile)).unwrap()).unwrap()[5..], [hostile]);
        assert_eq!([stop_command(&pod("--all")), stop_command(&pod("a\nb"))], [None, None]);
    }
}
