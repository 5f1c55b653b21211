//! Tests that need another process, or another environment, start themselves again as a child.

use std::process::{Command, Stdio};

const ROLE: &str = "ROLLSET_TEST_CHILD";

/// In a child, what its parent passed to [`command`].
pub fn argument() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs the calling test again, with nothing of the parent's environment.
pub fn command(argument: &str) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--quiet"]).env_clear().env(ROLE, argument);
    command.stdout(Stdio::piped());
    command
}

/// Starts the child now. The future checks that its test ran and passed.
pub fn passes(command: Command) -> impl Future<Output = ()> {
    let child = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    async {
        let output = child.wait_with_output().await.unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
    }
}
