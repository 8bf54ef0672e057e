//! The scripts whose programs need hardware or a file system that tests do not have. Small scripts stand in for those.

use std::os::unix::fs::PermissionsExt;

use gputhrift_levers::tiering::ColdPaths;

use super::*;

fn stand_in(folder: &TempDir, program: &str, body: &str) {
    let path = folder.path().join("bin").join(program);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn read(folder: &TempDir, name: &str) -> String {
    std::fs::read_to_string(folder.path().join(name)).unwrap_or_default()
}

fn write(folder: &TempDir, name: &str, text: &str) {
    std::fs::write(folder.path().join(name), text).unwrap();
}

/// A node with three GPUs of 700 W, whose limits are in the files `GPU-a`, `GPU-b` and `GPU-c`.
fn capped_node(default_watts: u32, hours: Option<(u8, u8)>) -> TempDir {
    let nodes = vec!["n1".to_owned()];
    let folder = folder_for(
        vec![Remedy::PowerCap(Box::new(PowerCap { cluster: String::new(), watts: 500, default_watts, nodes, hours }))],
        "",
    );
    for (gpu, limit) in [("GPU-a", "700"), ("GPU-b", "600"), ("GPU-c", "400")] {
        write(&folder, gpu, limit);
    }
    let query = r#"for gpu in GPU-*; do echo "$gpu, $(cat "$gpu").00, 200.00, 700.00"; done"#;
    stand_in(&folder, "nvidia-smi", &format!(r#"if [ "$1" = -i ]; then printf %s "$4" >"$2"; else {query}; fi"#));
    stand_in(&folder, "systemctl", r#"echo "$*" >>systemctl.log"#);
    stand_in(&folder, "date", "cat hour");
    write(&folder, "hour", "08");
    folder
}

fn limits_after(folder: &TempDir, line: &str) -> [String; 3] {
    ends_with(0, &mut shell(folder.path(), line));
    ["GPU-a", "GPU-b", "GPU-c"].map(|gpu| read(folder, gpu))
}

#[test]
fn a_cap_never_raises_a_limit_and_its_undo_restores_the_sites_own() {
    let folder = capped_node(700, None);
    let run = |action: &str| limits_after(&folder, &format!("power-cap/cap-node.sh {action} N1.example.com"));
    assert_eq!(run("check"), ["700", "600", "400"]);
    assert!(!folder.path().join("root").exists());
    assert_eq!([run("apply"), run("apply")], [["500", "500", "400"]; 2]);
    assert_says(&read(&folder, "systemctl.log"), &["enable --now gputhrift-power-cap.timer"]);
    assert_eq!([run("undo"), run("undo")], [["700", "600", "400"]; 2]);
    for emptied in ["root/etc/systemd/system", "root/var/lib"] {
        assert_eq!(std::fs::read_dir(folder.path().join(emptied)).unwrap().count(), 0);
    }
}

#[test]
fn a_cap_follows_its_hours_and_yields_to_an_administrator() {
    let folder = capped_node(700, Some((8, 20)));
    assert_eq!(limits_after(&folder, "power-cap/cap-node.sh apply n1"), ["500", "500", "400"]);
    let unit = read(&folder, "root/etc/systemd/system/gputhrift-power-cap.service");
    let of_the_timer = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/bin/sh ")).unwrap();
    write(&folder, "GPU-b", "300");
    write(&folder, "hour", "20");
    assert_eq!(limits_after(&folder, of_the_timer), ["700", "300", "400"]);
    write(&folder, "hour", "09");
    assert_eq!(limits_after(&folder, of_the_timer), ["500", "300", "400"]);
}

#[test]
fn a_cap_is_refused_on_another_node_or_model() {
    for (default_watts, node, phrase) in [(700, "n10", "No cap is advised"), (1_000, "n1", "is for GPUs of 1000 W")] {
        let folder = capped_node(default_watts, None);
        assert_says(
            &ends_with(1, &mut shell(folder.path(), &format!("power-cap/cap-node.sh apply {node}"))),
            &[phrase],
        );
        assert!(read(&folder, "GPU-a") == "700" && !folder.path().join("root").exists());
    }
}

#[test]
fn an_image_is_imported_once_and_undo_removes_nothing_else() {
    let folder = folder_of(files(&batch_site(true, ANY_SAVING)));
    stand_in(&folder, "enroot", r#"echo "$4" >>imports; echo part >"$3"; [ "$4" != docker://broken ]"#);
    std::fs::create_dir(folder.path().join("images")).unwrap();
    write(&folder, "images/own.sqsh", "");
    let files_after = |code: i32, arguments: &str| {
        ends_with(code, &mut shell(folder.path(), &format!("overhead/enroot-import.sh {arguments}")));
        std::fs::read_dir(folder.path().join("images")).unwrap().count()
    };
    assert_eq!([files_after(0, "check images a"), files_after(1, "apply images broken")], [1, 1]);
    // The site's own file, the image, and the record for undo.
    assert_eq!([0, 0].map(|code| files_after(code, "apply images nvcr.io#nvidia/pytorch:24.05-py3")), [3, 3]);
    assert_eq!(read(&folder, "imports"), "docker://broken\ndocker://nvcr.io#nvidia/pytorch:24.05-py3\n");
    assert_eq!([0, 0].map(|code| files_after(code, "undo images")), [1, 1]);
}

/// Two datasets on a file system of this type. The one named `used` was written after the report.
fn cold_data(file_system: &str) -> (TempDir, TempDir) {
    let names = ["cold/a b", "cold/$(touch x),y", "cold/gone", "used/old"];
    let data = folder_of(names.map(|name| (name, String::new())));
    let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000);
    for name in names {
        let times = std::fs::FileTimes::new().set_accessed(long_ago).set_modified(long_ago);
        std::fs::File::open(data.path().join(name)).unwrap().set_times(times).unwrap();
    }
    write(&data, "used/new", "");
    let paths = ["cold", "used"].map(|name| data.path().join(name).display().to_string());
    let folder = folder_for(vec![Remedy::Tiering(Box::new(ColdPaths { paths: paths.into() }))], "");
    stand_in(&folder, "findmnt", &format!("echo {file_system}"));
    (folder, data)
}

/// The commands that the stand-in logged, in the order of their text.
fn commands_of(folder: &TempDir, action: &str) -> Vec<String> {
    write(folder, "log", "");
    ends_with(0, &mut shell(folder.path(), &format!("tiering/tier.sh {action}")));
    let mut commands: Vec<String> = read(folder, "log").lines().map(str::to_owned).collect();
    commands.sort();
    commands
}

#[test]
fn lustre_releases_only_archived_files_and_restores_only_those() {
    let (folder, _data) = cold_data("lustre");
    // It prints a state as the manual of `lfs hsm_state` shows it.
    let lfs = r#"name=${2##*/}
case $1 in
  hsm_state) echo "$2: ($(cat "flags-$name" 2>/dev/null || echo 0x00000000)) exists, archive_id: 1"; exit ;;
  hsm_archive | hsm_restore) echo 0x00000009 >"flags-$name" ;;
  hsm_release) echo 0x0000000d >"flags-$name" ;;
esac
echo "$1 $name" >>log"#;
    stand_in(&folder, "lfs", lfs);
    write(&folder, "flags-gone", "0x0000000d");
    write(&folder, "flags-a b", "0x0000000b");
    let both = |command: &str| vec![format!("{command} $(touch x),y"), format!("{command} a b")];
    assert_eq!(
        ["check", "apply", "apply", "apply", "undo", "undo"].map(|action| commands_of(&folder, action)),
        [vec![], both("hsm_archive"), both("hsm_release"), vec![], both("hsm_restore"), vec![]]
    );
}

#[test]
fn weka_releases_and_fetches_and_other_file_systems_are_skipped() {
    let weka = r#"verb="$1 $2 $3"; shift 3; for file; do echo "$verb ${file##*/}" >>log; done"#;
    let commands = |file_system: &str| {
        let (folder, _data) = cold_data(file_system);
        stand_in(&folder, "weka", weka);
        ["apply", "undo"].map(|action| commands_of(&folder, action)).concat()
    };
    assert_eq!(
        commands("wekafs"),
        ["fs tier release a b", "fs tier release gone", "fs tier fetch a b", "fs tier fetch gone"]
    );
    assert!(commands("nfs").is_empty());
}

#[test]
fn a_folder_that_holds_another_owners_data_is_not_moved() {
    let listing = "path,owner,bytes,modified,accessed
/d/a/notes,a,1000 GiB,2025-01-01,2025-06-01
/d/a/own/1,a,1000 GiB,2025-01-01,2025-06-01
/d/a/guest/1,b,1000 GiB,2025-01-01,2025-06-01
/e/new/1,b,1,2026-03-01,2026-03-30
";
    let tiers = "tiering = { hot_price_per_gib_month = 0.1, cold_price_per_gib_month = 0.02, opted_in = ['a'] }";
    let telemetry = Scenario::default().held(0, "t", &[(UTIL, "90*60")]);
    let audit = with_site(&[&telemetry.0], &[listing], flat_price(tiers)).unwrap();
    assert_eq!(files(&audit)["tiering/cold-paths.txt"], "/d/a/own\n");
}
