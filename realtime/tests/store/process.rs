//! A handle on a thread and a runtime of its own, which can be frozen or killed as a process can.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use fulmar_realtime::{Store, StoreOptions};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::common::Place;

pub struct Process {
    pub store: Arc<Store>,
    pub runtime: Handle,
    life: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Process {
    pub async fn start(place: &Arc<Place>, options: StoreOptions) -> Self {
        let own = Builder::new_current_thread().enable_all().build().unwrap();
        let (runtime, (life, death)) = (own.handle().clone(), oneshot::channel::<()>());
        let thread = std::thread::spawn(move || own.block_on(death).unwrap_or_default());
        let place = place.clone();
        let opening = runtime.spawn(async move { place.open_with(options).await });
        Self { store: opening.await.unwrap().unwrap(), runtime, life, thread }
    }

    /// None of its tasks runs until the result is dropped.
    pub async fn freeze(&self) -> mpsc::Sender<()> {
        let ((frost, thaw), (tell, told)) = (mpsc::channel::<()>(), oneshot::channel::<()>());
        self.runtime.spawn(async move {
            tell.send(()).unwrap();
            thaw.recv().ok();
        });
        told.await.unwrap();
        frost
    }

    /// Its files and connections are closed, and nothing is released.
    pub async fn kill(self) {
        let Self { store, life, thread, .. } = self;
        drop(life);
        tokio::task::spawn_blocking(move || thread.join().unwrap()).await.unwrap();
        drop(store);
    }
}
