//! One test body, run on tokio, async-std, smol and compio.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use ogive_async_std::AsyncStd;
pub use ogive_compio::Compio;
pub use ogive_driver::Runtime;
pub use ogive_smol::Smol;
pub use ogive_tokio::Tokio;

/// How long a test may take before it counts as hung.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Declares a test on each runtime for each `async fn name<R: Runtime>()`: `name::tokio`, `name::smol` and so on.
#[macro_export]
macro_rules! on_every_runtime {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::runtimes::{AsyncStd, Compio, Smol, Tokio, block_on, block_on_compio, block_on_tokio};

            #[test]
            fn tokio() {
                block_on_tokio(super::$name::<Tokio>());
            }

            #[test]
            fn async_std() {
                block_on::<AsyncStd, _>(super::$name::<AsyncStd>());
            }

            #[test]
            fn smol() {
                block_on::<Smol, _>(super::$name::<Smol>());
            }

            #[test]
            fn compio() {
                block_on_compio(super::$name::<Compio>());
            }
        }
    )+};
}

/// Runs `test` on this thread, for a runtime that needs no setting up. Panics if it hangs.
pub fn block_on<R: Runtime, T>(test: impl Future<Output = T>) -> T {
    futures_lite::future::block_on(with_time_limit::<R, T>(test))
}

/// Runs `test` and all of its tasks on this thread, in a compio runtime of their own. Panics if it hangs.
pub fn block_on_compio<T>(test: impl Future<Output = T>) -> T {
    compio::runtime::Runtime::new().expect("start compio").block_on(with_time_limit::<Compio, T>(test))
}

async fn with_time_limit<R: Runtime, T>(test: impl Future<Output = T>) -> T {
    futures_lite::future::or(test, async {
        R::sleep(TIME_LIMIT).await;
        panic!("the test took over {TIME_LIMIT:?}")
    })
    .await
}

/// Runs `test` on this thread, inside a tokio runtime that the process's tests share. Panics if it hangs.
pub fn block_on_tokio<T>(test: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("start tokio"));
    let _inside = RUNTIME.enter();
    block_on::<Tokio, T>(test)
}

/// Waits until `check` gives something. Panics, naming `what`, after 30 s.
pub async fn until<R: Runtime, T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(30), "gave up waiting for {what}");
        R::sleep(Duration::from_millis(5)).await;
    }
}
