//! Runs the real `croft` binary on a [`Host`], and connects to it.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use croft_agent::csi::proto::{
    VolumeCapability,
    volume_capability::{AccessMode, AccessType, Mode, Mount},
};
use hyper_util::rt::TokioIo;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use crate::host::{Host, cargo_path};

/// The socket of the CSI services, under the host's root.
pub const CSI_SOCKET: &str = "kubelet/plugins/croft.local/csi.sock";

/// The socket of the plugin registration service, under the host's root.
pub const REGISTRATION_SOCKET: &str = "kubelet/plugins_registry/croft.local@reg.sock";

/// Returns a command that runs the `croft` binary.
pub fn croft_command() -> Command {
    let compiled_in = env!("CARGO_BIN_EXE_croft");
    Command::new(cargo_path("CARGO_BIN_EXE_croft", compiled_in))
}

/// A running agent, which logs to the host's file `log`. Dropping it kills the process.
pub struct Agent(Child);

impl Agent {
    /// Starts an agent that logs plain text.
    pub fn start(host: &Host) -> Self {
        Self::start_with(host, "logFormat: text", &[])
    }

    /// Starts an agent with an extra YAML field in its configuration, and extra arguments. The
    /// agent finds no cluster, unless the test has written the host's file `kubeconfig`.
    pub fn start_with(host: &Host, setting: &str, arguments: &[&str]) -> Self {
        let config = host.config().replacen('{', &format!("{{{setting}, "), 1);
        fs::write(host.path("config.yaml"), config).unwrap();

        let mut command = croft_command();
        command
            .env_clear()
            .env("MY_NODE_NAME", "node1")
            .args(["run", "--config"])
            .arg(host.path("config.yaml"))
            .args(arguments)
            .stdout(File::create(host.path("log")).unwrap());
        let kubeconfig = host.path("kubeconfig");
        if kubeconfig.exists() {
            command.env("KUBECONFIG", kubeconfig);
        }

        Self(command.spawn().unwrap())
    }

    /// Sends SIGTERM, and waits for the agent to exit.
    pub fn terminate(&mut self) -> ExitStatus {
        let pid = Pid::from_raw(self.0.id().try_into().unwrap());
        kill(pid, Signal::SIGTERM).unwrap();
        self.0.wait().unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // The process may have exited already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Repeats `attempt` until it returns a value. Panics after about a minute, naming `what`.
pub async fn wait_for<T>(what: &str, attempt: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(value) = attempt().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("gave up waiting for {what}");
}

/// Opens a gRPC channel to a Unix socket, waiting until something listens there.
pub async fn connect(socket: PathBuf) -> Channel {
    wait_for("the socket", async || {
        let socket = socket.clone();
        let connector = tower::service_fn(move |_| {
            let socket = socket.clone();
            async move { UnixStream::connect(socket).await.map(TokioIo::new) }
        });
        // tonic requires a URL, which the connector ignores.
        Endpoint::from_static("http://localhost")
            .connect_with_connector(connector)
            .await
            .ok()
    })
    .await
}

/// Fetches `path` from the agent's health server. Returns the whole response, headers included.
pub async fn http_get(host: &Host, path: &str) -> String {
    let address = wait_for("the health address", async || health_address(host)).await;
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();

    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Reads the health server's address from the agent's log, since the kernel picks the port.
fn health_address(host: &Host) -> Option<String> {
    let log = fs::read_to_string(host.path("log")).ok()?;
    let (_, rest) = log.split_once("address=")?;
    let (address, _) = rest.split_once('\n')?;
    Some(address.to_owned())
}

/// Builds the CSI capability of a mounted filesystem with this access mode.
pub fn mount_capability(mode: Mode) -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(Mount::default())),
        access_mode: Some(AccessMode { mode: mode.into() }),
    }
}
