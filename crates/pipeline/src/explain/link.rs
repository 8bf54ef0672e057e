//! A signed link that shows one workload's page, and nothing else, without signing in.

use gputhrift_ledger::{AccessScope, Allocation, Filter};
use gputhrift_model::time::{DAY, Millis};
use serde::{Deserialize, Serialize};

use crate::signing::Signer;

const PURPOSE: &str = "workload";
const LIFETIME: Millis = 30 * DAY;

/// It travels in links that were already sent, so its fields cannot be renamed.
#[derive(Serialize, Deserialize)]
pub struct LinkedRun {
    pub subject: String,
    cluster: String,
    tenant: String,
    user: String,
}

impl LinkedRun {
    pub fn of(run: &Allocation) -> Self {
        let (subject, cluster, tenant, owner) = (&run.subject, &run.cluster, &run.tenant, &run.owner);
        Self { subject: subject.clone(), cluster: cluster.clone(), tenant: tenant.clone(), user: owner.user.clone() }
    }

    pub fn link(&self, url: &str, signer: &Signer, now: Millis) -> String {
        let text = hex::encode(serde_json::to_vec(self).unwrap_or_default());
        format!("{url}/job?link={}", signer.sign(PURPOSE, &text, now + LIFETIME))
    }

    /// `None` if the link was changed or has expired.
    pub fn open(link: &str, signer: &Signer, now: Millis) -> Option<Self> {
        serde_json::from_slice(&hex::decode(signer.open(PURPOSE, link, now)?).ok()?).ok()
    }

    /// Keeps only what the link's holder may see.
    pub fn filter(&self) -> Filter {
        let user = Some(self.user.clone()).filter(|user| !user.is_empty());
        let filter =
            Filter { subject: Some(self.subject.clone()), clusters: vec![self.cluster.clone()], ..Filter::default() };
        filter.confined(AccessScope { tenants: vec![self.tenant.clone()], user })
    }
}
