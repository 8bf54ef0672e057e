//! A server on live sources: its warnings' links, its metrics, and its pages once the sources are gone.

use std::process::Stdio;

use gputhrift_schedulers::settings::ClusterSettings;

use super::*;

fn kubectl(cluster: &Service, arguments: &[&str]) -> String {
    output(script().args(["run", "kubectl", "--kubeconfig"]).arg(cluster.path("kubeconfig")).args(arguments))
}

fn add_a_pod(cluster: &Service, name: &str) {
    let container = json!({ "name": "c", "image": "x", "resources": { "limits": { "nvidia.com/gpu": "1" } } });
    let spec = json!({ "nodeName": "n1", "containers": [container] });
    let status =
        json!({ "status": { "phase": "Running", "startTime": jiff::Timestamp::now().strftime("%FT%TZ").to_string() } });
    kubectl(cluster, &["run", name, "--image=x", "--overrides", &json!({ "spec": spec }).to_string()]);
    kubectl(cluster, &["patch", "pod", name, "--subresource=status", "--type=merge", "-p", &status.to_string()]);
}

#[test]
#[ignore = "needs real servers"]
fn owners_keep_their_pods_and_pages_outlast_the_sources() {
    let (exporter, hook, cluster) =
        (Receiver::http(), Receiver::http(), Service::launch("kubernetes", 3, |_| Vec::new()));
    let prometheus = Service::launch("scraper", 1, |_| vec![format!("127.0.0.1:{}", exporter.port)]);
    let pods = ["linked", "queued"];
    for pod in pods {
        add_a_pod(&cluster, pod);
    }
    let line = |(gpu, pod)| {
        format!(
            "DCGM_FI_DEV_GPU_UTIL{{gpu=\"{gpu}\",UUID=\"GPU-{gpu}\",Hostname=\"n1\",modelName=\"H100\",\
             namespace=\"default\",pod=\"{pod}\"}} 0\n"
        )
    };
    exporter.serve(pods.iter().enumerate().map(line).collect());
    let settings = format!(
        "[server]\nurl = 'http://localhost'\nreclaim = 'enforce'\nevery_minutes = \
         0.05\n[reclaim]\ngrace_minutes = 0.1\nwarn_minutes = 0.1\n\
         [prometheus]\nurl = '{}'\n[kubernetes]\nenabled = true\nkubeconfig = '{}'\n[[notifier]]\nkind = \
         'webhook'\nurl = '{}'\n{}",
        prometheus.address(),
        cluster.path("kubeconfig").display(),
        hook.url(),
        tokens()
    );
    let mut config = config(Inputs::default(), &settings, cluster.path("store.db").to_str().unwrap(), None);
    let Settings { prometheus: metrics, kubernetes, .. } = config.request.settings.clone();
    config.inputs.clusters = vec![ClusterSettings { prometheus: metrics, kubernetes, ..ClusterSettings::default() }];
    let (served, mut warning) = (Served::start(config), None);
    wait_until("a warning", || {
        warning = hook.take().into_iter().find(|body| body.contains("default/linked"));
        warning.is_some()
    });

    let warning = warning.unwrap();
    let link = warning.split("/keep?link=").nth(1).unwrap().split('\\').next().unwrap();
    let is_kept = |pod| kubectl(&cluster, &["get", "pod", pod, "-o", "json"]).contains("gputhrift/keep-until");
    assert!(served.get("", &format!("/keep?link={link}")).text.contains("Keep pod default/linked?"));
    assert_eq!(served.post("", "/keep", &[("link", &link[..link.len() - 2])]).status, 410);
    assert!(!is_kept("linked"));
    assert_eq!(served.post("", "/keep", &[("link", link), ("reason", "debugging")]).status, 200);
    assert!(is_kept("linked") && !is_kept("queued"));
    wait_until("the link has ended", || served.get("", &format!("/keep?link={link}")).status == 410);
    wait_until("it is queued", || served.get("operator", "/reclaim").text.contains("Keep for 4 h: default/queued"));
    assert_eq!(served.post("alpha", "/reclaim/keep", &[("subject", "default/queued")]).status, 404);
    assert_eq!(served.post("operator", "/reclaim/keep", &[("subject", "default/queued")]).status, 303);
    assert!(is_kept("queued") && served.get("operator", "/reclaim").text.contains("through a link: debugging"));

    wait_until("hours are stored", || served.get("operator", "/").text.contains("Data up to"));
    std::fs::write(cluster.path("metrics"), served.get("operator", "/metrics").text).unwrap();
    output(
        script()
            .args(["run", "promtool", "check", "metrics"])
            .stdin(Stdio::from(std::fs::File::open(cluster.path("metrics")).unwrap())),
    );

    let fails = || served.get("operator", "/health").text.contains("The sources cannot be read.");
    prometheus.crash();
    wait_until("the failure is told", fails);
    prometheus.resume();
    wait_until("it has recovered", || !fails());
    cluster.crash();
    wait_until("the failure is told", fails);
    for path in ["/", "/usage", "/fleet", "/findings", "/reclaim", "/monthly", "/health"] {
        let page = served.get("operator", path);
        assert!(page.status == 200 && page.text.contains("Data up to") && page.text.contains(" old."), "{path}");
    }
    assert_eq!(served.get("", "/readyz").status, 200);
    let [full, bare] = ["operator", "alpha"].map(|token| served.get(token, "/health").text);
    assert!(full.contains("127.0.0.1"), "{full}");
    assert!(!bare.contains("127.0.0.1"), "{bare}");
}
