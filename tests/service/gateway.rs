//! The gateway example, as a process.

use std::fs;

use nextfree_support::web::{Gateway, gateway_command, get, passed};

#[test]
fn made_up_keys_are_limited_by_address_and_counted() {
    let gateway = Gateway::start(&["--rate", "1/day", "--burst", "7"]);
    let search = get(gateway.address, "/search", &[]).status;
    let made_up = (0..20).map(|it| passed(gateway.address, 1, &[("x-api-key", &it.to_string())]));
    assert_eq!((search, made_up.sum::<usize>()), (200, 4));
    assert_eq!(get(gateway.address, "/health", &[]).status, 200);
    let metrics = get(gateway.address, "/metrics", &[]).body;
    for line in [
        r#"gateway_decisions_total{outcome="granted",rule="client"} 5"#,
        r#"gateway_decisions_total{outcome="refused",rule="client"} 16"#,
        "gateway_keys 1",
        "gateway_evicted_keys 0",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{metrics}");
    }
}

#[test]
fn its_file_is_read_as_editors_save_it() {
    let (file, text) =
        (tempfile::NamedTempFile::new().unwrap(), include_str!("../../examples/gateway.toml"));
    let check = |text: &str| {
        fs::write(&file, text).unwrap();
        let output = gateway_command(&["--check", "--config", file.path().to_str().unwrap()])
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let expected = check(text);
    assert!(expected.contains("known keys: 3"), "{expected}");
    for saved in [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace(" = ", "\t=\t"),
        text.trim_end().to_owned(),
        text.replace("= 200", "= '200'"),
    ] {
        assert_eq!(check(&saved), expected);
    }
}

#[test]
fn it_reloads_its_file_and_keeps_the_old_limits_if_that_is_bad() {
    let path = format!("{}/gateway-{}.toml", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let write = |capacity: &str, rest: &str| {
        let limit = format!(r#"{{ kind = "bucket", rate = "1/day", capacity = {capacity} }}"#);
        fs::write(&path, format!("[tiers.pro]\nkeys = ['a', 'b', 'c']\nlimit = {limit}\n{rest}"))
            .unwrap();
    };
    write("3", "");
    let mut gateway = Gateway::start(&["--rate", "1/day", "--burst", "1", "--config", &path]);
    let server = gateway.address;
    let passed_as = |key| passed(server, 10, &[("x-api-key", key)]);
    assert_eq!(["a", "stranger"].map(passed_as), [3, 1]);

    write("0", "");
    gateway.wait_for_log("keeping the old limits");
    assert_eq!(["a", "b"].map(passed_as), [0, 3]);

    write("9", "[global]\nrate = '1/day'\ncapacity = 7");
    gateway.wait_for_log("reloaded");
    assert_eq!(["a", "stranger", "c", "another"].map(passed_as), [6, 0, 1, 0]);
    fs::remove_file(path).unwrap();
}

#[test]
fn it_checks_its_settings_before_it_listens() {
    let check = |arguments: &[&str]| gateway_command(arguments).arg("--check").output().unwrap();
    assert!(
        check(&["--config", concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/gateway.toml")])
            .status
            .success()
    );
    for (arguments, cause) in [(["--rate", "1,5/s"], "comma"), (["--burst", "0"], "capacity 0")] {
        let output = check(&arguments);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause)
        );
    }
}

#[test]
fn a_stepped_cap_works_and_a_bad_file_is_named_without_its_keys() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let arguments = ["--config", file.path().to_str().unwrap()];
    for (text, cause) in [
        ("", "sets no limit"),
        ("[tiers.a]\nkeys = ['secret' 'b']", "line 2"),
        ("[tiers.a]\nkeys = 'secret'", "a list"),
    ] {
        fs::write(&file, text).unwrap();
        let output = gateway_command(&arguments).arg("--check").output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
    fs::write(&file, "[global]\nrate = '2/day'\ncapacity = 2\nstepped = true").unwrap();
    let gateway = Gateway::start(&arguments);
    assert_eq!(passed(gateway.address, 5, &[]), 2);
}

#[test]
fn a_tier_may_be_of_another_kind_than_the_default() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let limit = "{ kind = 'sliding_window', rate = '3/day' }";
    fs::write(&file, format!("[tiers.daily]\nkeys = ['a']\nlimit = {limit}")).unwrap();
    let gateway = Gateway::start(&["--config", file.path().to_str().unwrap()]);
    assert_eq!(passed(gateway.address, 9, &[("x-api-key", "a")]), 3);
}
