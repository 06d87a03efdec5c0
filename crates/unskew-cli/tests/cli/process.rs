//! Pipes, signals and colour.

use std::io::Read;

use crate::sandbox::Sandbox;

/// 125 billion rows: no test waits for the end.
const ENDLESS: &str = "SELECT a.id + b.id + c.id AS n, repeat('x', 100) AS padding FROM orders a, orders b, orders c";

#[test]
fn a_result_streams_and_a_closed_pipe_is_success() {
    let sandbox = Sandbox::new();
    for format in ["csv", "json"] {
        let mut child = sandbox.command(&["run", "-c", ENDLESS, "--data", "data", "--format", format]).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 1_000]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
    }
}

#[test]
fn rows_before_a_late_failure_cannot_pass_for_a_result() {
    let sandbox = Sandbox::new();
    sandbox.write("data/long.csv", (0..40_000).fold("id\n".to_owned(), |text, id| text + &format!("{id}\n")));
    let sql = "SELECT repeat('x', 1000) AS padding, 1 / (id - 39999) AS x FROM long";
    let printed = |format| {
        let (code, stdout, stderr) =
            sandbox.outcome(&["run", "-c", sql, "--data", "data", "--threads", "1", "--format", format]);
        assert!(code == Some(1) && stderr.contains("not the whole result"), "{stderr}");
        stdout
    };
    assert!(serde_json::from_str::<serde_json::Value>(&printed("json")).unwrap_err().is_eof());
    assert!(csv::Reader::from_reader(printed("csv").as_bytes()).records().any(|record| record.is_err()));
}

#[test]
fn no_color_is_honoured() {
    let sandbox = Sandbox::new();
    let is_coloured = |no_color| {
        let mut command = sandbox.command(&["run", "lost.sql"]);
        command.env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output().unwrap().stderr.contains(&0x1b)
    };
    assert!(is_coloured("") && !is_coloured("1"));
}

#[cfg(unix)]
#[test]
fn a_signal_ends_the_work_and_removes_what_it_wrote() {
    let run = ["run", "-c", ENDLESS, "--data", "data", "-o", "out.parquet", "--threads", "1"];
    for (signal, args) in [("-INT", &run[..]), ("-TERM", &run), ("-INT", &["demo", "--rows", "1000000000"])] {
        let sandbox = Sandbox::new();
        let before = sandbox.snapshot();
        let mut child = sandbox.command(args).spawn().unwrap();
        while sandbox.snapshot().len() < before.len() + 2 {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let kill = format!("kill {signal} {}", child.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(130), &b""[..]));
        assert!(sandbox.snapshot() == before, "{args:?} left files");
    }
}
