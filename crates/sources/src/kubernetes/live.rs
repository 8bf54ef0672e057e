//! Lists a running cluster, page by page.

use std::collections::BTreeSet;
use std::time::Duration;

use gputhrift_model::settings::KubernetesSettings;
use gputhrift_model::time::Millis;
use gputhrift_model::warning::Code;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};

use super::Objects;
use super::object::Object;
use crate::collector::{Collector, Origin, locked};
use crate::error::{Fault, SourceError};
use crate::http::{install_tls, root_cause};

/// An owner's owner is rarely more than this far up: a Pod, a ReplicaSet, a Deployment, a Revision, and so on.
const DEEPEST_OWNER: usize = 8;

enum Miss {
    Absent,
    Forbidden,
    Failed(String),
}

struct Lister<'a> {
    client: Client,
    settings: &'a KubernetesSettings,
    objects: Objects,
    listed: u64,
    forbidden: Vec<String>,
}

pub fn read(settings: &KubernetesSettings, now: Millis, collector: &Collector) -> Result<(), SourceError> {
    install_tls();
    let failed = |cause: String| SourceError::new(Fault::Failure, "Kubernetes", cause);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| failed(error.to_string()))?;
    runtime.block_on(async {
        let config =
            configuration(settings).await.map_err(|cause| SourceError::input("Kubernetes", cause))?;
        let name = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config).map_err(|error| failed(root_cause(&error)))?;
        let mut lister = Lister {
            client,
            settings,
            objects: std::mem::take(&mut *locked(&collector.kubernetes)),
            listed: 0,
            forbidden: Vec::new(),
        };
        lister.everything().await.map_err(|cause| SourceError::new(Fault::Failure, &name, cause))?;
        if !lister.forbidden.is_empty() {
            let message = format!(
                "Kubernetes forbids listing {}, so pods may not be rolled up to their owners or DRA \
                 claims seen. Grant `list` on them.",
                lister.forbidden.join(", ")
            );
            collector.warn(Code::MissingSignal, message);
        }
        *locked(&collector.kubernetes) = Objects { as_of: Some(now), ..lister.objects };
        collector.add_origin(Origin {
            name,
            format: "Kubernetes API",
            samples: lister.listed,
            notes: Vec::new(),
        });
        Ok(())
    })
}

pub async fn configuration(settings: &KubernetesSettings) -> Result<Config, String> {
    let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
    let unusable = |cause: String| {
        format!("no usable kubeconfig ({cause}); set KUBECONFIG, or kubernetes.kubeconfig in the settings")
    };
    match (&settings.kubeconfig, &settings.context) {
        (Some(file), _) => {
            let kubeconfig = Kubeconfig::read_from(file).map_err(|error| unusable(error.to_string()))?;
            Config::from_custom_kubeconfig(kubeconfig, &options)
                .await
                .map_err(|error| unusable(error.to_string()))
        }
        (None, Some(_)) => {
            Config::from_kubeconfig(&options).await.map_err(|error| unusable(error.to_string()))
        }
        (None, None) => Config::infer().await.map_err(|error| unusable(root_cause(&error))),
    }
}

impl Lister<'_> {
    async fn everything(&mut self) -> Result<(), String> {
        for resource in ["nodes", "pods"] {
            self.list("/api/v1", resource).await.map_err(|miss| match miss {
                Miss::Absent => "it is no Kubernetes API server".to_owned(),
                Miss::Forbidden => format!(
                    "listing {resource} in all namespaces is forbidden; grant `list` on nodes and pods \
                     with a ClusterRole"
                ),
                Miss::Failed(cause) => cause,
            })?;
        }
        for resource in ["resourceslices", "resourceclaims"] {
            for version in ["v1", "v1beta2", "v1beta1"] {
                if self.list_if_allowed(&format!("/apis/resource.k8s.io/{version}"), resource).await? {
                    break;
                }
            }
        }
        self.owners().await
    }

    /// Lists each kind that owns a GPU pod, then each kind that owns one of those, whatever they are.
    async fn owners(&mut self) -> Result<(), String> {
        let mut done =
            BTreeSet::from([("v1".to_owned(), "Node".to_owned()), ("v1".to_owned(), "Pod".to_owned())]);
        let pods = self
            .objects
            .pods
            .iter()
            .filter_map(|pod| Some((pod.metadata.namespace.clone(), pod.metadata.controller()?.clone())));
        let mut wanted: BTreeSet<_> = pods.collect();
        for _ in 0..DEEPEST_OWNER {
            for (_, owner) in &wanted {
                let is_plain = owner
                    .api_version
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || "./-".contains(character))
                    && !owner.api_version.contains("..");
                if is_plain && done.insert((owner.api_version.clone(), owner.kind.clone())) {
                    let root = format!(
                        "/{}/{}",
                        if owner.api_version.contains('/') { "apis" } else { "api" },
                        owner.api_version
                    );
                    if let Some(resource) = self.plural(&root, &owner.kind).await? {
                        self.list_if_allowed(&root, &resource).await?;
                    }
                }
            }
            let above = wanted.into_iter().filter_map(|(namespace, owner)| {
                Some((
                    namespace.clone(),
                    self.objects.controllers.get(&(namespace, owner.kind, owner.name))?.clone()?,
                ))
            });
            wanted = above.collect();
        }
        Ok(())
    }

    async fn plural(&self, root: &str, kind: &str) -> Result<Option<String>, String> {
        let resources: serde_json::Value = match self.get(root, &ListParams::default()).await {
            Err(Some(Miss::Failed(cause))) => return Err(cause),
            other => other.unwrap_or_default(),
        };
        let of_kind = resources["resources"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|resource| resource["kind"] == kind);
        Ok(of_kind
            .filter_map(|resource| resource["name"].as_str())
            .find(|name| !name.contains('/'))
            .map(str::to_owned))
    }

    /// False when the server has no such resource.
    async fn list_if_allowed(&mut self, root: &str, resource: &str) -> Result<bool, String> {
        match self.list(root, resource).await {
            Err(Miss::Failed(cause)) => return Err(cause),
            Err(Miss::Absent) => return Ok(false),
            Err(Miss::Forbidden) => self.forbidden.push(resource.to_owned()),
            Ok(()) => {}
        }
        Ok(true)
    }

    async fn list(&mut self, root: &str, resource: &str) -> Result<(), Miss> {
        let first_page = ListParams::default().limit(self.settings.page_size.get());
        let (mut page, mut restarts) = (first_page.clone(), 0);
        loop {
            match self.get::<Object>(&format!("{root}/{resource}"), &page).await {
                Ok(list) => {
                    let next = list.metadata.next_page.clone();
                    self.listed += self.objects.add(list);
                    if next.is_empty() {
                        return Ok(());
                    }
                    page = first_page.clone().continue_token(&next);
                }
                // What was read twice is merged later.
                Err(None) if restarts < 3 => (page, restarts) = (first_page.clone(), restarts + 1),
                Err(miss) => {
                    return Err(miss.unwrap_or_else(|| {
                        Miss::Failed(format!("the list of {resource} keeps expiring before its last page"))
                    }));
                }
            }
        }
    }

    /// An error of `None` is a page token that has expired.
    async fn get<T: serde::de::DeserializeOwned>(
        &self,
        path: &str,
        parameters: &ListParams,
    ) -> Result<T, Option<Miss>> {
        let request = Request::new(path).list(parameters).map_err(|error| Miss::Failed(error.to_string()))?;
        let seconds = self.settings.timeout_seconds;
        let answer =
            tokio::time::timeout(Duration::from_secs_f64(seconds), self.client.request::<T>(request)).await;
        let answer = answer.map_err(|_| {
            Miss::Failed(format!(
                "no answer for {path} in {seconds} s; kubernetes.timeout_seconds sets how long to wait"
            ))
        })?;
        answer.map_err(|error| match error {
            kube::Error::Api(status) => match status.code {
                403 => Some(Miss::Forbidden),
                404 => Some(Miss::Absent),
                410 => None,
                code => {
                    Some(Miss::Failed(format!("the server answered {code} for {path}: {}", status.message)))
                }
            },
            other => Some(Miss::Failed(format!("cannot list {path}: {}", root_cause(&other)))),
        })
    }
}
