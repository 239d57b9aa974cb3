//! The requests to stop a server. They have a thread of their own, since queries may hold the rest.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

/// After the grace period, for statements to notice and for the database to close.
const CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Requests {
    pub first: CancellationToken,
    pub second: CancellationToken,
}

impl Requests {
    /// Listens from now on, and ends the process if it outstays the first request.
    pub fn listen(grace: Duration) -> io::Result<Self> {
        let (requests, (report, reported)) = (Self::default(), mpsc::channel());
        let relay = requests.clone();
        let listen = move || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let signals = Signals::new()?;
                let _ = report.send(());
                relay.relay(signals, grace).await;
                Ok(())
            })
        };
        let thread = std::thread::Builder::new().name("fulmar-stop".to_owned()).spawn(listen)?;
        if reported.recv().is_err() {
            let failure: io::Result<()> = thread.join().expect("it does not panic");
            failure?;
        }
        Ok(requests)
    }

    async fn relay(self, mut signals: Signals, grace: Duration) {
        signals.next().await;
        self.first.cancel();
        if tokio::time::timeout(grace, signals.next()).await.is_ok() {
            self.second.cancel();
        }
        tokio::time::sleep(CLOSING_TIME).await;
        tracing::error!("a statement would not stop, so the process ends without closing");
        std::process::exit(1);
    }
}

struct Signals {
    #[cfg(unix)]
    kinds: [tokio::signal::unix::Signal; 2],
    #[cfg(windows)]
    kinds: [tokio::signal::windows::CtrlC; 1],
}

impl Signals {
    #[cfg(unix)]
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { kinds: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?] })
    }

    #[cfg(windows)]
    fn new() -> io::Result<Self> {
        Ok(Self { kinds: [tokio::signal::windows::ctrl_c()?] })
    }

    async fn next(&mut self) {
        futures::future::select_all(self.kinds.iter_mut().map(|kind| Box::pin(kind.recv()))).await;
    }
}
