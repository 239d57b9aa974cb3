//! Runs the current test again in a second process, where it plays another part.

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

const PART: &str = "FULMAR_TEST_PART";
/// Sets the second process's messages apart from the test harness's.
const MESSAGE: &str = "message: ";

/// In the second process, what the first passed to [`Second::start`].
pub fn part() -> Option<String> {
    let part = std::env::var(PART).ok()?;
    // Its input closes when the first process ends, however that happens.
    std::thread::spawn(|| {
        std::io::stdin().read_to_end(&mut Vec::new()).ok();
        std::process::exit(1);
    });
    Some(part)
}

/// Sends a line to the first process.
pub fn tell(message: impl std::fmt::Display) {
    println!("{MESSAGE}{message}");
}

/// It is killed when this is dropped.
pub struct Second {
    pub process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Second {
    /// Call it on the test's own thread, whose name is the test's.
    pub fn start(part: &str) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", &test, "--nocapture", "--include-ignored"])
            .env(PART, part)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// The next thing that it has told, or `None` once it has ended.
    pub fn message(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.unwrap().split_once(MESSAGE)?.1.to_owned()))
    }
}

impl Drop for Second {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
