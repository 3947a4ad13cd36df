//! One test for each fault of glommio's that we guard against, and tests of real connections.

use std::future::poll_fn;
use std::io::{IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_storage::disk::{Disk, DiskFile, Open, UringDisk};
use chiplog_storage::{Platform, Priority};
use futures::channel::oneshot;

use super::*;

fn shard() -> ShardThread {
    ShardThread::start("test-shard".into(), None, 64).unwrap()
}

/// Beside the test binary, because the system's temporary directory may be tmpfs.
fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

fn connected() -> (TcpListener, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (listener, client)
}

async fn own_waker() -> Waker {
    poll_fn(|context| Poll::Ready(context.waker().clone())).await
}

#[test]
fn wakers_may_be_used_and_dropped_elsewhere_while_their_tasks_end() {
    let (wakers, received) = mpsc::channel::<(Waker, oneshot::Sender<()>)>();
    let other_thread = std::thread::spawn(move || {
        let race = |(waker, done): (Waker, oneshot::Sender<()>)| {
            done.send(()).unwrap();
            (0..4).map(|_| waker.clone()).for_each(Waker::wake);
        };
        received.into_iter().map(race).count()
    });
    shard().run(async move |native| {
        for _ in 0..200 {
            let round = (0..100).map(|_| {
                let ((done, resumed), (ended, end), wakers) =
                    (oneshot::channel(), oneshot::channel(), wakers.clone());
                native.spawn(Priority::Live, async move {
                    wakers.send((own_waker().await, done)).unwrap();
                    ended.send(resumed.await).unwrap();
                });
                end
            });
            futures::future::try_join_all(round).await.unwrap();
        }
    });
    assert_eq!(other_thread.join().unwrap(), 20_000);
}

#[test]
fn a_waker_may_have_any_number_of_clones() {
    assert_eq!(shard().run(async |_| vec![own_waker().await; 100_000].len()), 100_000);
}

#[test]
fn a_busy_shard_still_serves_its_sockets_and_timers() {
    let (listener, mut client) = connected();
    let read = shard().begin(async move |native| {
        let alive = Rc::new(());
        let (busy, watch) = (native.clone(), Rc::downgrade(&alive));
        native.spawn(Priority::Live, async move {
            while watch.strong_count() > 0 {
                busy.yield_if_needed().await;
            }
        });
        let socket = native.accept(&native.listen(listener)).await.unwrap();
        native.sleep(Duration::from_millis(1)).await;
        poll_fn(|context| socket.poll_read(context, &mut [0; 8])).await.unwrap()
    });
    client.write_all(b"x").unwrap();
    assert_eq!(read(), 1);
}

#[test]
fn a_shard_that_is_preempted_often_never_parks_for_good() {
    let shard = shard();
    for round in 0..200u64 {
        let echoed = shard.run(async move |native| {
            let until = native.now() + Duration::from_micros(900 + round);
            while native.now() < until {
                native.yield_if_needed().await;
            }
            round
        });
        assert_eq!(echoed, round);
    }
}

#[test]
fn deadlines_fire_in_order_and_a_cancelled_one_leaves_nothing() {
    shard().run(async |native| {
        let began = native.now();
        let sleep = native.sleep(Duration::from_millis(2));
        assert_eq!(within(&native, Duration::from_secs(3600), sleep).await, Some(()));
        assert!(native.now() - began >= Duration::from_millis(2));
        assert_eq!(native.timers.deadline_count(), 0);
    });
}

#[test]
fn a_task_that_ends_frees_what_it_held() {
    shard().run(async |native| {
        let (held, (ended, end)) = (Rc::new(()), oneshot::channel::<Waker>());
        let moved = held.clone();
        native.spawn(Priority::Background, async move {
            let _held = moved;
            ended.send(own_waker().await).unwrap();
        });
        let _outliving_waker = end.await.unwrap();
        assert_eq!(Rc::strong_count(&held), 1);
    });
}

#[test]
fn a_vectored_write_sends_every_slice_and_survives_a_move_between_shards() {
    let (listener, mut client) = connected();
    let moving = shard().run(async move |native| {
        native.detach(native.accept(&native.listen(listener)).await.unwrap()).unwrap()
    });
    assert!(rustix::net::sockopt::tcp_nodelay(&moving).unwrap());
    let written = shard().run(async move |native| {
        let (socket, slices) =
            (native.attach(moving), [IoSlice::new(b"one "), IoSlice::new(b"two")]);
        poll_fn(|context| socket.poll_write(context, &slices)).await.unwrap()
    });
    let mut received = String::new();
    client.read_to_string(&mut received).unwrap();
    assert_eq!((written, &*received), (7, "one two"));
}

#[test]
fn connects_by_name_and_by_either_kind_of_ip_address() {
    let shard = shard();
    for (bound, host) in [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "localhost"), ("::1", "::1")] {
        let listener = TcpListener::bind((bound, 0)).unwrap();
        let address = Address { host: host.into(), port: listener.local_addr().unwrap().port() };
        let outcome = shard.begin(async move |native| {
            let (socket, mut byte) = (native.connect(&address).await.unwrap(), [0]);
            poll_fn(|context| socket.poll_read(context, &mut byte)).await.unwrap();
            (byte, native.detach(socket).unwrap())
        });
        listener.accept().unwrap().0.write_all(b"x").unwrap();
        let (byte, socket) = outcome();
        assert_eq!(&byte, b"x");
        assert!(rustix::net::sockopt::tcp_nodelay(&socket).unwrap());
        assert!(rustix::net::sockopt::socket_keepalive(&socket).unwrap());
    }
}

#[test]
fn connecting_may_be_cancelled_and_is_refused_where_nothing_listens() {
    // Bound, so that nothing else can take the port.
    let deaf = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    deaf.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = deaf.local_addr().unwrap().as_socket().unwrap().port();
    let refused = shard().run(async move |native| {
        let address = Address { host: "127.0.0.1".into(), port };
        futures::FutureExt::now_or_never(native.connect(&address));
        native.connect(&address).await.err().map(|error| error.kind())
    });
    assert_eq!(refused, Some(std::io::ErrorKind::ConnectionRefused));
}

#[test]
fn appending_from_a_socket_waits_keeps_to_its_limit_and_sees_the_end() {
    let (listener, mut client) = connected();
    let (is_waiting, waiting) = std::sync::mpsc::channel();
    let outcome = shard().begin(async move |native| {
        let socket = native.accept(&native.listen(listener)).await.unwrap();
        let mut bytes = Vec::with_capacity(100);
        bytes.push(b'>');
        loop {
            let append = poll_fn(|context| {
                let appended = socket.poll_append(context, &mut bytes, 4);
                if appended.is_pending() {
                    let _ = is_waiting.send(());
                }
                appended
            });
            match append.await.unwrap() {
                0 => return bytes,
                count => assert!(count <= 4),
            }
        }
    });
    waiting.recv().unwrap();
    client.write_all(b"0123456789").unwrap();
    drop(client);
    assert_eq!(outcome(), b">0123456789");
}

#[test]
fn writing_to_a_full_socket_waits_and_to_a_closed_one_fails() {
    let (listener, mut client) = connected();
    let outcome = shard().begin(async move |native| {
        let (socket, bytes) =
            (native.accept(&native.listen(listener)).await.unwrap(), vec![7; 1 << 20]);
        loop {
            if let Err(error) = poll_fn(|c| socket.poll_write(c, &[IoSlice::new(&bytes)])).await {
                return error.kind();
            }
        }
    });
    client.read_exact(&mut vec![0; 32 << 20]).unwrap();
    drop(client);
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
    assert!(matches!(outcome(), BrokenPipe | ConnectionReset));
}

#[test]
fn direct_reads_and_overwrites_work_when_the_first_file_is_empty() {
    let directory = directory();
    let (probe, path) = (directory.path().join("probe"), directory.path().join("data"));
    std::fs::write(&probe, "").unwrap();
    shard().run(async move |_| {
        UringDisk::turn_off_polling(&probe).await.unwrap();
        let file = UringDisk.open(&path, Open::Create).await.unwrap();
        file.write(0, &[&[1; 5000]]).await.unwrap();
        file.write(0, &[b"ab", b"c"]).await.unwrap();
        file.set_length(4100).await.unwrap();
        let mut read = Vec::new();
        file.read(0, 16_384, &mut read).await.unwrap();
        // Buffers come unzeroed, and an unaligned read would run past the end.
        assert_eq!(read, [&b"abc"[..], &[0; 4093], &[1; 4]].concat());

        let missing = UringDisk.open(&path.with_extension("none"), Open::Existing).await;
        assert_eq!(missing.err().unwrap().raw_os_error(), Some(libc::ENOENT));
        UringDisk.remove_file(&path).await.unwrap();
        assert_eq!(UringDisk.list(path.parent().unwrap()).await.unwrap(), ["probe"]);
    });
}

#[test]
fn buffer_pools_leave_room_under_the_usual_limit_on_locked_memory() {
    for shards in 1..=32 {
        assert!(3 * shards * thread::pool_bytes(Some(8 << 20), shards) <= 6 << 20, "{shards}");
    }
    assert_eq!(thread::pool_bytes(None, 64), 2 << 20);
}

#[test]
fn a_shard_that_cannot_start_is_an_error() {
    assert!(ShardThread::start("test-shard".into(), Some(100_000), 1).is_err());
}

#[test]
fn a_panic_on_a_shard_aborts_the_process() {
    use std::os::unix::process::ExitStatusExt;
    if std::env::var_os("CHIPLOG_TEST_PANIC").is_some() {
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .unwrap();
        abort_on_panic();
        shard().run(async |_| panic!("on purpose"));
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .arg("a_panic_on_a_shard_aborts_the_process")
        .env("CHIPLOG_TEST_PANIC", "1")
        .output();
    assert_eq!(child.unwrap().status.signal(), Some(libc::SIGABRT));
}
