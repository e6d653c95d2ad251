//! Clock, file, allocator, signal and socket functions that the server and the proxy share.

use std::{
    fs::DirBuilder,
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use axum::Router;
use etcetera::{BaseStrategy, base_strategy::Xdg};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use reqwest::Url;
use tokio::{net::TcpListener, task::JoinSet};

use crate::domain::Micros;

/// Also limits idle connections. It exceeds the 60 seconds for which load balancers commonly reuse one.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(75);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// With port 0, the port comes from the URL.
const LOOPBACK_ADDRESSES: [SocketAddr; 2] =
    [SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0), SocketAddr::new(IpAddr::V6(Ipv6Addr::LOCALHOST), 0)];

pub fn get_current_time() -> Micros {
    jiff::Timestamp::now().as_microsecond()
}

/// `None` without a home directory.
pub fn find_state_directory() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.state_dir()?.join("tollbook"))
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Replaces the file atomically. It gets mode 0600.
pub fn write_private_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.with_file_name("");
    create_private_directory(&directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

/// By default, mimalloc retains freed memory for a second, which nearly doubles a busy server's peak RSS.
pub fn reduce_allocator_purge_delay() {
    const PURGE_DELAY_MS: std::ffi::c_long = 10;
    // SAFETY: the call only stores an integer, and runs before other threads start.
    unsafe { libmimalloc_sys::mi_option_set_default(libmimalloc_sys::mi_option_purge_delay, PURGE_DELAY_MS) };
}

/// Builds a client for requests to the host of `url`. It follows no redirects, so that they reach no other host.
/// It uses the proxy from the environment, except for a loopback host.
pub fn build_http_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    #[expect(deprecated, reason = "the other provider adds post-quantum key exchange and a long C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    let host = url.host_str().unwrap_or_default();
    if is_loopback_name(host) {
        // Some resolvers pass `*.localhost` on to DNS.
        builder.no_proxy().resolve_to_addrs(host, &LOOPBACK_ADDRESSES).build()
    } else if is_loopback_address(host) {
        builder.no_proxy().build()
    } else {
        builder.build()
    }
}

fn is_loopback_name(host: &str) -> bool {
    let name = host.trim_suffix('.');
    name == "localhost" || name.ends_with(".localhost")
}

/// Includes `0.0.0.0` and `::`, because a connection to them also stays on this machine.
fn is_loopback_address(host: &str) -> bool {
    let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() else { return false };
    address.to_canonical().is_loopback() || address.is_unspecified()
}

/// Installs the signal handlers immediately, and returns a future that resolves on Ctrl-C, SIGTERM or SIGHUP.
/// A signal that the parent process has set to be ignored, as `nohup` does, stays ignored.
#[cfg(unix)]
pub fn listen_for_shutdown() -> std::io::Result<impl Future<Output = ()>> {
    use std::task::Poll;

    let mut listeners = Vec::new();
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        if !is_signal_ignored(number) {
            listeners.push(tokio::signal::unix::signal(number.into())?);
        }
    }
    Ok(std::future::poll_fn(move |context| {
        let has_signal = listeners.iter_mut().any(|listener| listener.poll_recv(context).is_ready());
        if has_signal { Poll::Ready(()) } else { Poll::Pending }
    }))
}

#[cfg(unix)]
fn is_signal_ignored(number: std::ffi::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only writes to `current`.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Installs the handlers immediately, and returns a future that resolves on Ctrl-C or when the console closes.
#[cfg(windows)]
pub fn listen_for_shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    let mut close = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = close.recv() => {}
        }
    })
}

/// Serves until `shutdown` resolves. Requests in flight then have `shutdown_timeout`, and are dropped after it.
/// Unlike `axum::serve`, it applies a timeout to reading request headers.
pub async fn serve_http(
    listener: TcpListener,
    router: Router,
    shutdown: impl Future<Output = ()>,
    shutdown_timeout: Duration,
) {
    let connections = GracefulShutdown::new();
    let mut connection_tasks = JoinSet::new();
    let mut shutdown = std::pin::pin!(shutdown);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_READ_TIMEOUT);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connection_tasks.join_next() => continue,
            () = &mut shutdown => break,
        };
        match accepted {
            Ok((socket, _)) => {
                _ = socket.set_nodelay(true);
                let service = TowerToHyperService::new(router.clone());
                let connection = http.serve_connection(TokioIo::new(socket), service);
                connection_tasks.spawn(connections.watch(connection));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
    drop(listener);
    _ = tokio::time::timeout(shutdown_timeout, connections.shutdown()).await;
    connection_tasks.shutdown().await;
}
