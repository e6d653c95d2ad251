use tokio::task::JoinHandle;

/// Runs a long future on its own thread, so that its computation delays no request.
pub fn spawn_thread<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(future))
}
