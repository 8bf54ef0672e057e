//! Why work waits although enough GPUs are free.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WaitReason {
    /// A limit of the account or the QOS, or a Kubernetes scheduling gate such as Kueue's.
    Quota,
    /// A limit on what one user may run at once.
    UserLimit,
    /// The job array's own limit on its running tasks.
    ArrayLimit,
    /// The free GPUs are reserved, or soon will be.
    Reservation,
    /// The free GPUs are spread over too many nodes, or their nodes lack CPUs or memory.
    Fragmentation,
    /// Another job also waited and did not fit, so the scheduler may have kept the free GPUs for it.
    LargerJob,
    /// No node could take the request, or it is over a limit for one job.
    FitsNoNode,
    /// The scheduler gave a reason that is none of these, such as a license.
    Other,
    /// The scheduler gave no reason.
    NotRecorded,
}

impl WaitReason {
    /// `None` for a reason that only says that the work waited for its turn.
    pub fn of(recorded: &str) -> Option<Self> {
        let text = recorded.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
        Some(match text.as_str() {
            "" | "none" | "priority" | "resources" | "unschedulable" | "nodedown" => return None,
            // Accounting keeps these after they have ceased to apply, and a wait starts only after them.
            _ if has(&["dependency", "begintime", "held", "hold", "prolog", "cleaning"]) => return None,
            "reservation" => Self::Reservation,
            _ if has(&["reserved for maintenance", "reserved for other"]) => Self::Reservation,
            _ if has(&["reqnodenotavail", "nodes required"]) => return None,
            "jobarraytasklimit" => Self::ArrayLimit,
            "partitiondown" | "partitioninactive" => Self::Other,
            _ if has(&["perjob", "pernode", "badconstraints", "partition", "qosmin"]) => Self::FitsNoNode,
            _ if has(&["peruser", "assocmax"]) => Self::UserLimit,
            _ if has(&["grp", "peraccount", "schedulinggated"]) => Self::Quota,
            _ => Self::Other,
        })
    }

    /// Whether the wait still comes from a lack of GPUs, although some were free.
    pub fn is_crowding(self) -> bool {
        matches!(self, Self::Fragmentation | Self::LargerJob)
    }

    /// Whether the work would have waited with any number of GPUs.
    pub fn is_a_limit(self) -> bool {
        matches!(self, Self::Quota | Self::UserLimit | Self::ArrayLimit | Self::FitsNoNode)
    }
}

#[cfg(test)]
mod tests {
    use super::WaitReason::{self, *};

    /// The names are those in Slurm 22.05's library.
    #[test]
    fn each_reason_has_its_kind() {
        let cases = [
            ("Priority Resources Dependency JobHeldUser ReqNodeNotAvail Unschedulable", None),
            ("AssocGrpGRES QOSGrpGRES AssocGrpBillingMinutes MaxGRESPerAccount SchedulingGated", Some(Quota)),
            ("QOSMaxGRESPerUser QOSMaxJobsPerUserLimit AssocMaxJobsLimit", Some(UserLimit)),
            ("QOSMaxGRESPerJob AssocMaxGRESPerNode PartitionNodeLimit BadConstraints QOSMinGRES", Some(FitsNoNode)),
            ("JobArrayTaskLimit", Some(ArrayLimit)),
            ("Licenses PartitionDown", Some(Other)),
        ];
        for (names, kind) in cases {
            assert!(names.split(' ').all(|name| WaitReason::of(name) == kind), "{names}");
        }
        assert_eq!(WaitReason::of("ReqNodeNotAvail, Reserved for maintenance"), Some(Reservation));
    }
}
