//! Counts SIGINT, SIGTERM and SIGHUP, so that tasks can wait for them. The first signal asks for a
//! clean shutdown, and the second abandons the cleanup too.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// A handle on the number of termination signals that the process has received.
#[derive(Clone)]
pub struct Interrupt {
    signal_count: watch::Receiver<u8>,
}

impl Interrupt {
    /// Installs the signal handlers. From here on, these signals do not end the process.
    pub fn listen() -> Result<Self> {
        let (sender, signal_count) = watch::channel(0u8);
        for kind in [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ] {
            let mut signals = signal(kind)?;
            let sender = sender.clone();
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    sender.send_modify(|count| *count = count.saturating_add(1));
                }
            });
        }
        Ok(Self { signal_count })
    }

    /// Returns whether any signal has been received.
    pub fn was_received(&self) -> bool {
        *self.signal_count.borrow() > 0
    }

    /// Waits for the first signal.
    pub async fn wait(&self) {
        let mut signal_count = self.signal_count.clone();
        signal_count.wait_for(|count| *count > 0).await.ok();
    }

    /// Runs `work`, but cancels it and fails once `signals` signals have been received in total.
    pub async fn cancel_after_signals<T>(
        &self,
        signals: u8,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut signal_count = self.signal_count.clone();
        tokio::select! {
            biased;
            _ = signal_count.wait_for(|count| *count >= signals) => bail!("interrupted"),
            outcome = work => outcome,
        }
    }
}
