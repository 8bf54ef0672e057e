//! Past pods and nodes from kube-state-metrics, and the use of vLLM's cache, where the server has them.

use gputhrift_model::settings::PrometheusSettings;
use gputhrift_model::time::{DAY, END_OF_TIME, Interval, SECOND};

use super::selector::{Selector, Shard};
use super::{extent, fetch};
use crate::collector::Collector;
use crate::error::SourceError;
use crate::http::Client;
use crate::kubernetes::state_metrics::{KV_CACHE, OF_OTHERS, OF_PODS, TIMED};
use crate::progress::Progress;

/// Returns how many samples it read.
pub fn read(
    client: &Client,
    settings: &PrometheusSettings,
    times: Interval,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<u64, SourceError> {
    let selector = |names: &str, own: &str| {
        Selector::new(names, own, settings.selector.as_deref())
            .map_err(|cause| SourceError::input(&client.name, cause))
    };
    let of_gpus = selector(TIMED, ",resource=~\"nvidia_com_.*\"")?;
    if !extent::has_samples(client, &of_gpus, times, "kube_")? {
        return Ok(0);
    }
    let mut samples = fetch::run(client, &of_gpus, settings, times, collector, progress)?.samples;
    for end in ends_of_days(times) {
        let last = |selector: &Selector| format!("last_over_time({}[1d])", selector.of(Shard::default()));
        let gpu_pods =
            last(&selector("kube_pod_container_resource_requests", ",resource=~\"nvidia_com_.*\"")?);
        for name in OF_PODS.into_iter().chain(OF_OTHERS) {
            // Most pods have no GPU, so the server leaves them out.
            let only_gpu_pods = if OF_PODS.contains(&name) {
                format!(" and on (namespace, pod) {gpu_pods}")
            } else {
                String::new()
            };
            let query = format!("{}{only_gpu_pods}", last(&selector(name, "")?));
            let reply = fetch::query(client, &query, end / SECOND, settings.allow_partial)
                .map_err(|refusal| client.failure(refusal))?;
            samples +=
                reply.named(name).push(&client.name, Interval::new(0, END_OF_TIME), collector)?.samples;
        }
    }
    Ok(samples)
}

/// Each day's highest is enough.
pub fn read_kv_cache(
    client: &Client,
    settings: &PrometheusSettings,
    times: Interval,
    collector: &Collector,
) -> Result<(), SourceError> {
    for name in KV_CACHE {
        let selector = Selector::new(name, "", settings.selector.as_deref())
            .map_err(|cause| SourceError::input(&client.name, cause))?;
        let query = format!("max_over_time({}[1d])", selector.of(Shard::default()));
        for end in ends_of_days(times) {
            let reply = fetch::query(client, &query, end / SECOND, settings.allow_partial)
                .map_err(|refusal| client.failure(refusal))?;
            reply.named(name).push(&client.name, Interval::new(0, END_OF_TIME), collector)?;
        }
    }
    Ok(())
}

fn ends_of_days(times: Interval) -> impl Iterator<Item = i64> {
    (times.start..times.end + DAY).step_by(DAY as usize).skip(1).map(move |end| end.min(times.end))
}
