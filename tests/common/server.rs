//! Redis servers of the test's own, on free loopback ports. `REDIS_SERVER` names another program.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub struct Server {
    process: Child,
    pub port: u16,
    arguments: Vec<String>,
    directory: tempfile::TempDir,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// `None` if it exits before it is ready, as when another test has just taken the port.
fn launch(port: u16, arguments: &[String], directory: &tempfile::TempDir) -> Option<Child> {
    let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    let mut command = Command::new(&program);
    command
        .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        .args(arguments);
    let spawned = command.current_dir(directory).stdout(Stdio::piped()).spawn();
    let mut process = spawned.unwrap_or_else(|error| panic!("{program} can't be started: {error}"));
    let mut log = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
    if !log.any(|line| line.contains("Ready to accept connections")) {
        process.wait().unwrap();
        return None;
    }
    std::thread::spawn(move || log.count());
    Some(process)
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(Vec::new)
    }

    pub fn start_with(arguments: impl Fn() -> Vec<String>) -> Self {
        let attempt = |_| {
            let (port, arguments, directory) =
                (free_port(), arguments(), tempfile::tempdir().unwrap());
            Some(Self {
                process: launch(port, &arguments, &directory)?,
                port,
                arguments,
                directory,
            })
        };
        (0..5).find_map(attempt).expect("the server starts")
    }

    /// Three masters that have shared out the slots.
    pub fn cluster() -> [Self; 3] {
        let node = || {
            ["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()]
                .map(String::from)
                .into()
        };
        let nodes = [(); 3].map(|()| Self::start_with(node));
        let first = format!("127.0.0.1 {} {}", nodes[0].port, nodes[0].arguments[3]);
        for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node.run::<()>(&format!("CLUSTER MEET {first}"));
        }
        let (start, is_ok) =
            (Instant::now(), |node: &Self| node.run::<String>("CLUSTER INFO").contains("state:ok"));
        while !nodes.iter().all(is_ok) {
            assert!(start.elapsed() < Duration::from_secs(60), "the cluster didn't form");
            std::thread::sleep(Duration::from_millis(50));
        }
        nodes
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run<T: redis::FromRedisValue>(&self, command: &str) -> T {
        self.run_words(&Vec::from_iter(command.split(' ')))
    }

    pub fn run_words<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process =
            launch(self.port, &self.arguments, &self.directory).expect("the server restarts");
    }

    /// `STOP` or `CONT`.
    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
