//! Redis servers of the test's own, on free loopback ports. `REDIS_SERVER` names another program.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const CLUSTER_NODE: &str =
    "--cluster-enabled yes --cluster-port PORT --repl-diskless-sync-delay 0";

pub struct Server {
    process: Child,
    pub port: u16,
    arguments: Vec<String>,
    directory: tempfile::TempDir,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// `None` if it exits before it is ready, as when another test has just taken the port.
fn launch(port: u16, arguments: &[String], directory: &tempfile::TempDir) -> Option<Child> {
    let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    let mut command = Command::new(&program);
    // A Sentinel needs a file that it can write to.
    std::fs::write(directory.path().join("server.conf"), "").unwrap();
    command
        .args(["server.conf", "--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        .args(arguments);
    let spawned = command.current_dir(directory).stdout(Stdio::piped()).spawn();
    let mut process = spawned.unwrap_or_else(|error| panic!("{program} can't be started: {error}"));
    let mut log = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
    if !log.any(|line| line.contains("Ready to accept connections") || line.contains("Sentinel ID"))
    {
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

    /// With `options`, whose words are separated by spaces. Each `PORT` becomes a free one.
    pub fn with_options(options: &str) -> Self {
        let word = |word: &str| word.replace("PORT", &free_port().to_string());
        Self::start_with(|| options.split(' ').map(word).collect())
    }

    /// The value that follows `option` on its command line.
    pub fn option(&self, option: &str) -> &str {
        self.arguments.iter().skip_while(|it| *it != option).nth(1).unwrap()
    }

    pub fn cluster_node() -> Self {
        Self::with_options(CLUSTER_NODE)
    }

    /// One node that has all slots.
    pub fn cluster_of_one() -> Self {
        let node = Self::cluster_node();
        node.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
        node.wait_for("CLUSTER INFO", "state:ok");
        node
    }

    pub fn meet(&self, other: &Self) {
        self.run::<()>(&format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            other.port,
            other.option("--cluster-port")
        ));
    }

    /// Three masters that have shared out the slots.
    pub fn cluster() -> [Self; 3] {
        Self::cluster_of([(); 3].map(|()| Self::cluster_node()))
    }

    pub fn cluster_of(nodes: [Self; 3]) -> [Self; 3] {
        for (index, slots) in ["0 5460", "5461 10922", "10923 16383"].into_iter().enumerate() {
            nodes[index].run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            nodes[index].run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        (0..3).for_each(|index| nodes[index].meet(&nodes[(index + 1) % 3]));
        nodes.iter().for_each(|node| node.wait_for("CLUSTER INFO", "state:ok"));
        nodes
    }

    /// Waits until the answer to `command` contains `words`.
    pub fn wait_for(&self, command: &str, words: &str) {
        let start = Instant::now();
        // A failover closes connections, so an error is only a reason to ask again.
        while !format!("{:?}", self.try_run::<redis::Value>(&Vec::from_iter(command.split(' '))))
            .contains(words)
        {
            assert!(start.elapsed() < Duration::from_secs(60), "{command} never said {words}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// A number from the `stats` section of `INFO`.
    pub fn statistic(&self, name: &str) -> u64 {
        self.run::<redis::InfoDict>("INFO stats").get(name).unwrap()
    }

    /// The keys that hold a limit's state.
    pub fn states(&self) -> Vec<String> {
        let keys = self.run::<Vec<String>>("KEYS *");
        keys.into_iter()
            .filter(|it| !it.ends_with(":replicas") && !it.ends_with(":probe"))
            .collect()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run<T: redis::FromRedisValue>(&self, command: &str) -> T {
        self.run_words(&Vec::from_iter(command.split(' ')))
    }

    pub fn run_words<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_run(words).unwrap()
    }

    fn try_run<T: redis::FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut redis::Client::open(self.url())?.get_connection()?)
    }

    pub fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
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
