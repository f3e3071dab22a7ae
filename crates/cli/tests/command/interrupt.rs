//! Signals that come while files are staged.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Duration;

use crate::fixture::Folder;

/// Starts a command that stages a dump, and then waits for someone to read its output from a pipe.
/// `prelude` is for the shell to run first.
fn start_and_wait_for_staging(folder: &Folder, prelude: &str) -> Child {
    let script =
        format!("{prelude} mkfifo out.npy; exec \"$0\" run model.onnx -i x.npy --dump dump -o out.npy");
    std::fs::create_dir(folder.path("dump")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_inferrite")]).current_dir(folder.path(""));
    let mut child = shell.spawn().unwrap();
    // Two tensors and the index.
    while folder.list("dump").len() < 3 {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(5));
    }
    child
}

fn send(signal: &str, child: &Child) {
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

#[test]
fn a_signal_ends_the_command_and_leaves_no_file() {
    let folder = Folder::new();
    let mut child = start_and_wait_for_staging(&folder, "");
    send("TERM", &child);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(folder.list("dump"), [""; 0]);
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let folder = Folder::new();
    let mut child = start_and_wait_for_staging(&folder, "trap '' HUP;");
    send("HUP", &child);
    assert!(!folder.read("out.npy").is_empty());
    assert!(child.wait().unwrap().success());
    assert_eq!(folder.list("dump"), ["0000_______up.npy", "0001_out_0.npy", "index.json"]);
}
