//! Past pods and nodes from kube-state-metrics, and the use of vLLM's cache, where the server has them.

use gputhrift_model::settings::PrometheusSettings;
use gputhrift_model::time::{DAY, END_OF_TIME, Interval};

use super::extent;
use super::fetch::Fetch;
use super::query::Querier;
use super::selector::Selector;
use crate::collector::Collector;
use crate::dcgm::{TimeSeries, push_series};
use crate::error::SourceError;
use crate::kubernetes::state_metrics::{KV_CACHE, OF_OTHERS, OF_PODS, TIMED};
use crate::progress::Progress;

/// Returns how many samples it read.
pub fn read(
    querier: &Querier,
    settings: &PrometheusSettings,
    times: Interval,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<u64, SourceError> {
    let selector = |names: &str, own: &str| {
        Selector::new(names, own, settings.selector.as_deref())
            .map_err(|cause| SourceError::input(&querier.client.name, cause))
    };
    let of_gpus = selector(TIMED, ",resource=~\"nvidia_com_.*\"")?;
    if !extent::has_samples(querier.client, &of_gpus, times, "kube_")? {
        return Ok(0);
    }
    let fetch =
        Fetch { querier, groups: &[of_gpus], reducer: None, concurrency: settings.concurrency, collector };
    let mut samples = fetch.run(times, progress)?.samples;
    for end in ends_of_days(times) {
        let last = |selector: &Selector| format!("last_over_time({selector}[1d])");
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
            samples += read_as(name, querier, &query, end, collector)?;
        }
    }
    Ok(samples)
}

/// Each day's highest is enough.
pub fn read_kv_cache(
    querier: &Querier,
    settings: &PrometheusSettings,
    times: Interval,
    collector: &Collector,
) -> Result<(), SourceError> {
    for name in KV_CACHE {
        let selector = Selector::new(name, "", settings.selector.as_deref())
            .map_err(|cause| SourceError::input(&querier.client.name, cause))?;
        let query = format!("max_over_time({selector}[1d])");
        for end in ends_of_days(times) {
            read_as(name, querier, &query, end, collector)?;
        }
    }
    Ok(())
}

/// Gives the series the name that a function took from them.
fn read_as(
    name: &str,
    querier: &Querier,
    promql: &str,
    at: i64,
    collector: &Collector,
) -> Result<u64, SourceError> {
    let reply = querier.instant(promql, at).map_err(|refusal| querier.client.failure(refusal))?;
    let named = reply.into_series().map(|series| TimeSeries { name: Some(name.to_owned()), ..series });
    Ok(push_series(named, &querier.client.name, Interval::new(0, END_OF_TIME), collector)?.samples)
}

fn ends_of_days(times: Interval) -> impl Iterator<Item = i64> {
    (times.start..times.end + DAY).step_by(DAY as usize).skip(1).map(move |end| end.min(times.end))
}
