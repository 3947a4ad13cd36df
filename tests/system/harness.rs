//! Starts real brokers: one test's at a time, unpinned, with small journals, on leased ports.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::{Index, IndexMut};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::rc::{Rc, Weak};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tempfile::TempDir;

const TMP: &str = env!("CARGO_TARGET_TMPDIR");
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The binary, with none of the caller's settings. It dies with the thread that starts it.
#[allow(unsafe_code)]
pub fn chiplog() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chiplog"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("CHIPLOG_") {
            command.env_remove(name);
        }
    }
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// On a real file system, which the system's temporary directory often is not.
pub fn temp_dir() -> TempDir {
    tempfile::tempdir_in(TMP).unwrap()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `command` with `input` on its standard input.
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Output {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // A command that fails may stop reading.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn succeeded(output: Output) -> Vec<u8> {
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// A loopback port below the ephemeral range, which no other test takes while this lives.
pub struct Port {
    pub number: u16,
    _lease: File,
}

impl Port {
    pub fn lease() -> Self {
        let try_lease = |number: u16| {
            let lease = File::create(Path::new(TMP).join(format!("port-{number}"))).unwrap();
            let free = lease.try_lock().is_ok() && TcpListener::bind(("127.0.0.1", number)).is_ok();
            free.then_some(Self { number, _lease: lease })
        };
        (21_000..22_000).find_map(try_lease).expect("a free port")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

/// Shared by the brokers of one test.
fn take_turn() -> Rc<MutexGuard<'static, ()>> {
    static MACHINE: Mutex<()> = Mutex::new(());
    thread_local!(static TURN: RefCell<Weak<MutexGuard<'static, ()>>> = const { RefCell::new(Weak::new()) });
    TURN.with_borrow_mut(|turn| {
        turn.upgrade().unwrap_or_else(|| {
            let taken = Rc::new(MACHINE.lock().unwrap_or_else(PoisonError::into_inner));
            *turn = Rc::downgrade(&taken);
            taken
        })
    })
}

pub struct Broker {
    child: Option<Child>,
    is_frozen: bool,
    pub dir: TempDir,
    pub native: Port,
    pub admin: Port,
    pub kafka: Port,
    settings: std::collections::BTreeMap<String, String>,
    _turn: Rc<MutexGuard<'static, ()>>,
}

impl Broker {
    /// Not yet started.
    pub fn new(shards: usize) -> Self {
        let (_turn, dir, native, admin) = (take_turn(), temp_dir(), Port::lease(), Port::lease());
        let mut broker = Self {
            child: None,
            is_frozen: false,
            dir,
            native,
            admin,
            kafka: Port::lease(),
            settings: Default::default(),
            _turn,
        };
        broker.set("log.dirs", broker.data_dir().display());
        broker.set("native.listeners", format!("PLAINTEXT://{}", broker.bootstrap()));
        broker.set("listeners", format!("PLAINTEXT://{}", broker.kafka.address()));
        broker.set("admin.listener", broker.admin.address());
        broker.set("cores", shards).set("cores.pin", false).set("journal.bytes", 16 << 20);
        broker
    }

    pub fn started(shards: usize) -> Self {
        let mut broker = Self::new(shards);
        broker.start();
        broker
    }

    /// For the next start.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn unset(&mut self, key: &str) {
        self.settings.remove(key);
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn bootstrap(&self) -> String {
        self.native.address()
    }

    /// `chiplog serve` with this broker's settings as overrides.
    pub fn serve_command(&self) -> Command {
        let mut command = chiplog();
        command.arg("serve").current_dir(self.dir.path());
        for (key, value) in &self.settings {
            command.args(["--override", &format!("{key}={value}")]);
        }
        command
    }

    /// Returns once it is ready.
    pub fn start(&mut self) {
        self.start_with(self.serve_command());
    }

    /// `serve` must listen on this broker's admin port.
    pub fn start_with(&mut self, serve: Command) {
        self.spawn_with(serve);
        self.wait_until_ready();
    }

    /// Returns at once, for a broker that has to wait for others.
    pub fn spawn(&mut self) {
        self.spawn_with(self.serve_command());
    }

    fn spawn_with(&mut self, mut serve: Command) {
        assert!(self.child.is_none(), "it is running");
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"));
        self.child = Some(serve.stderr(log.unwrap()).spawn().unwrap());
    }

    pub fn wait_until_ready(&mut self) {
        wait_until("the broker is ready", || {
            assert_eq!(self.child.as_mut().unwrap().try_wait().unwrap(), None, "the broker exited");
            self.http_get("/readyz").is_some_and(|(status, _)| status == 200)
        });
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it is running").id()
    }

    /// The most resident memory that it has had since it started.
    pub fn peak_memory_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// SIGSTOP.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        self.is_frozen = true;
    }

    /// SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
        self.is_frozen = false;
    }

    /// Started, and not frozen.
    pub fn is_running(&self) -> bool {
        self.child.is_some() && !self.is_frozen
    }

    /// Kills it if it runs, and removes its data.
    pub fn wipe(&mut self) {
        if self.child.is_some() {
            self.kill();
        }
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.end_with(Signal::KILL);
    }

    /// SIGTERM, which must end in status 0.
    pub fn stop(&mut self) {
        assert_eq!(self.end_with(Signal::TERM).code(), Some(0));
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait_for_exit()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let child = self.child.as_mut().unwrap();
        wait_until("the broker has ended", || child.try_wait().unwrap().is_some());
        self.is_frozen = false;
        self.child.take().unwrap().wait().unwrap()
    }

    /// All that it has logged, over every start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// A client command, pointed at this broker.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = chiplog();
        command.args(args).env("CHIPLOG_BOOTSTRAP", self.bootstrap());
        command
    }

    /// Runs a client command that must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, args: &[&str], input: &[u8]) -> Vec<u8> {
        succeeded(run_with_input(&mut self.cli(args), input))
    }

    /// The status and body from the admin listener, if it answers.
    pub fn http_get(&self, path: &str) -> Option<(u16, String)> {
        let mut socket = TcpStream::connect(self.admin.address()).ok()?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            let id = self.settings.get("node.id").map_or("1", String::as_str);
            eprintln!("--- the log of broker {id} ---\n{}", self.log());
        }
    }
}

/// Brokers with the node ids 1, 2 and so on, by which it is indexed.
pub struct Cluster {
    pub brokers: Vec<Broker>,
    /// Of the controller listeners.
    pub peer_ports: Vec<Port>,
}

impl Cluster {
    /// Not yet started. A broker for each count of shards, of which the first `voters` vote.
    pub fn new(shards: &[usize], voters: usize) -> Self {
        let mut brokers: Vec<_> = shards.iter().map(|shards| Broker::new(*shards)).collect();
        let peer_ports: Vec<_> = shards.iter().map(|_| Port::lease()).collect();
        let listed = (1..=voters).zip(&peer_ports).map(|(id, at)| format!("{id}@{}", at.address()));
        let listed = listed.collect::<Vec<_>>().join(",");
        for (id, (broker, port)) in (1..).zip(brokers.iter_mut().zip(&peer_ports)) {
            broker.set("node.id", id).set("controller.quorum.voters", &listed);
            broker.set(
                "listeners",
                format!("PLAINTEXT://{},CONTROLLER://{}", broker.kafka.address(), port.address()),
            );
        }
        Self { brokers, peer_ports }
    }

    pub fn started(shards: &[usize], voters: usize) -> Self {
        let mut cluster = Self::new(shards, voters);
        cluster.start_all();
        cluster
    }

    /// On every broker, for its next start.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        for broker in &mut self.brokers {
            broker.set(key, value.to_string());
        }
        self
    }

    /// Starts those that are down, side by side, and returns once all are ready.
    pub fn start_all(&mut self) {
        self.brokers.iter_mut().filter(|broker| broker.child.is_none()).for_each(Broker::spawn);
        self.brokers.iter_mut().for_each(Broker::wait_until_ready);
    }

    /// SIGTERM to all at once, which must end in status 0 everywhere.
    pub fn stop_all(&mut self) {
        let mut running: Vec<_> = self.brokers.iter_mut().filter(|b| b.is_running()).collect();
        running.iter().for_each(|broker| broker.signal(Signal::TERM));
        running.iter_mut().for_each(|broker| assert_eq!(broker.wait_for_exit().code(), Some(0)));
    }

    /// Every broker's native address.
    pub fn bootstrap(&self) -> String {
        self.brokers.iter().map(Broker::bootstrap).collect::<Vec<_>>().join(",")
    }

    /// Every broker's log, one after the other.
    pub fn log(&self) -> String {
        self.brokers.iter().map(Broker::log).collect()
    }

    /// The node id of the latest controller. If that is down, waits for the next.
    pub fn controller(&self) -> usize {
        let latest = || {
            let terms = (1..=self.brokers.len()).filter_map(|id| {
                let log = self[id].log();
                let (_, rest) = log.rsplit_once(" controller, in term ")?;
                let term: u64 = rest.lines().next()?.parse().ok()?;
                let has_ended = rest.contains("no longer the controller");
                Some((term, id, has_ended))
            });
            let (_, id, has_ended) = terms.max()?;
            (self[id].is_running() && !has_ended).then_some(id)
        };
        let mut found = None;
        wait_until("there is a controller", || {
            found = latest();
            found.is_some()
        });
        found.unwrap()
    }
}

impl Index<usize> for Cluster {
    type Output = Broker;

    fn index(&self, node_id: usize) -> &Broker {
        &self.brokers[node_id - 1]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node_id: usize) -> &mut Broker {
        &mut self.brokers[node_id - 1]
    }
}
