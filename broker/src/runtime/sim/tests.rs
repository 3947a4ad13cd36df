use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_storage::disk::Disk;
use chiplog_storage::{Platform, Priority};
use futures::future::join;

use super::*;
use crate::runtime::{CONNECT_TIMEOUT, Env, Socket, within};

const SECOND: Duration = Duration::from_secs(1);

fn run<T>(seed: u64, test: impl AsyncFnOnce(&Network, &Host, &Host) -> T) -> T {
    let (network, sim) = (Network::default(), Sim::new(seed));
    let (a, b) = (network.host("a", sim.add_machine()), network.host("b", sim.add_machine()));
    sim.run(test(&network, &a, &b))
}

async fn dial(from: &Host, to: &str) -> Result<SimSocket, ErrorKind> {
    from.connect(&Address { host: to.into(), port: 1 }).await.map_err(|error| error.kind())
}

async fn pair(from: &Host, to: &Host) -> (SimSocket, SimSocket) {
    let listener = to.listen(1);
    (dial(from, to.name()).await.unwrap(), to.accept(&listener).await.unwrap())
}

async fn write(socket: &SimSocket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[poll_fn(|c| socket.poll_write(c, &[IoSlice::new(bytes)])).await?..];
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Then {
    Silence,
    Closed,
    Reset,
}

async fn drain(host: &Host, socket: &SimSocket) -> (Vec<u8>, Then) {
    let (mut all, mut some) = (Vec::new(), [0; 4096]);
    loop {
        match within(host, 60 * SECOND, poll_fn(|c| socket.poll_read(c, &mut some))).await {
            None => return (all, Then::Silence),
            Some(Ok(0)) => return (all, Then::Closed),
            Some(Ok(count)) => all.extend(&some[..count]),
            Some(Err(_)) => return (all, Then::Reset),
        }
    }
}

fn keep_until_killed(host: &Host, held: impl Sized + 'static) {
    host.spawn(Priority::Live, async move {
        let _held = held;
        std::future::pending().await
    });
}

#[test]
fn connecting_is_refused_by_a_dead_process_and_times_out_across_a_cut() {
    run(0, async |network, a, b| {
        keep_until_killed(b, b.listen(1));
        assert!(dial(a, "b").await.is_ok());
        assert_eq!(dial(a, "c").await.err(), Some(ErrorKind::NotFound));
        b.kill();
        assert_eq!(dial(a, "b").await.err(), Some(ErrorKind::ConnectionRefused));
        assert!(a.now() < SECOND);
        network.cut("b", "a");
        assert_eq!(dial(a, "b").await.err(), Some(ErrorKind::TimedOut));
        assert!(a.now() >= CONNECT_TIMEOUT);
    });
}

#[test]
fn a_cut_holds_one_direction_and_what_a_killed_sender_wrote_arrives_after_healing() {
    run(0, async |network, a, b| {
        let (near, far) = pair(a, b).await;
        write(&near, b"one ").await.unwrap();
        network.cut("a", "b");
        write(&near, b"two").await.unwrap();
        write(&far, b"back").await.unwrap();
        assert_eq!(drain(a, &near).await, (b"back".into(), Then::Silence));
        keep_until_killed(a, near);
        a.kill();
        assert_eq!(drain(b, &far).await, (vec![], Then::Silence));
        network.heal_all();
        assert_eq!(drain(b, &far).await, (b"one two".into(), Then::Closed));
    });
}

#[test]
fn isolation_covers_later_hosts_and_outlasts_the_return_of_another() {
    run(0, async |network, a, _| {
        network.isolate("a");
        network.isolate("b");
        network.host("c", a.add_machine());
        assert!(network.is_cut("c", "b") && !network.is_cut("b", "b"));
        network.rejoin("b");
        assert!(network.is_cut("b", "a") && !network.is_cut("c", "b"));
    });
}

#[test]
fn a_reset_loses_a_suffix_that_the_seed_chooses() {
    let survivors = |seed| {
        run(seed, async |network, a, b| {
            let (near, far) = pair(a, b).await;
            write(&near, b"abc").await.unwrap();
            network.reset("b", "a");
            assert!(write(&near, b"d").await.is_err() && network.connections("a", "b").is_empty());
            let (read, then) = drain(b, &far).await;
            assert!(b"abc".starts_with(&read) && then == Then::Reset);
            read.len()
        })
    };
    let lengths: Vec<_> = (0..40).map(survivors).collect();
    assert!((0..=3).all(|length| lengths.contains(&length)));
    assert_eq!(lengths, (0..40).map(survivors).collect::<Vec<_>>());
}

#[test]
fn a_power_cut_is_silent_until_a_write_finds_the_host_listening_again() {
    run(0, async |_, a, b| {
        let (near, far) = pair(a, b).await;
        keep_until_killed(b, far);
        b.cut_power();
        write(&near, b"lost").await.unwrap();
        assert_eq!(dial(a, "b").await.err(), Some(ErrorKind::TimedOut));
        let _listener = b.listen(1);
        assert_eq!(drain(a, &near).await, (vec![], Then::Silence));
        write(&near, b"x").await.unwrap();
        assert_eq!(drain(a, &near).await, (vec![], Then::Reset));
    });
}

#[test]
fn one_connection_can_be_found_and_held_while_another_flows() {
    run(0, async |network, a, b| {
        let (first, second) = (pair(a, b).await, pair(a, b).await);
        write(&first.0, &[1; 100]).await.unwrap();
        write(&second.0, b"2").await.unwrap();
        let held = &network.connections("a", "b")[0];
        assert_eq!((held.port(), held.opening()), (1, vec![1; 64]));
        held.hold_to_listener(true);
        assert_eq!(drain(b, &first.1).await.0, b"");
        assert_eq!(drain(b, &second.1).await.0, b"2");
        held.hold_to_listener(false);
        assert_eq!(drain(b, &first.1).await.0, [1; 100]);
    });
}

#[test]
fn a_slow_link_takes_its_delay_and_the_time_for_its_bytes() {
    run(0, async |network, a, b| {
        let (near, far) = pair(a, b).await;
        network.set_delay("a", "b", SECOND);
        network.set_bytes_per_second("a", "b", Some(10_000));
        let send = async move { write(&near, &[7; 200_000]).await.unwrap() };
        assert_eq!(join(send, drain(b, &far)).await.1, (vec![7; 200_000], Then::Closed));
        assert!((21..26).contains(&a.now().as_secs()), "{:?}", a.now());
        assert_eq!((network.bytes_sent("a", "b"), network.bytes_sent("b", "a")), (200_000, 0));
    });
}

#[test]
fn pausing_killing_and_wiping_touch_one_machine() {
    run(0, async |_, a, b| {
        let ticks = [a, b].map(|host| {
            let (host, ticks) = (host.clone(), Rc::new(Cell::new(0)));
            let counted = ticks.clone();
            host.clone().spawn(Priority::Live, async move {
                host.disk().create_dir("/data".as_ref()).await.unwrap();
                loop {
                    host.sleep(SECOND).await;
                    counted.set(counted.get() + 1);
                }
            });
            ticks
        });
        let after = async |duration| {
            a.sleep(duration).await;
            [ticks[0].get(), ticks[1].get()]
        };
        assert_eq!(after(SECOND * 3 / 2).await, [1, 1]);
        a.pause();
        assert_eq!(after(3 * SECOND).await, [1, 4]);
        a.resume();
        assert_eq!(after(SECOND / 4).await, [2, 4]);
        b.kill();
        b.wipe_disk();
        assert_eq!(after(2 * SECOND).await, [4, 4]);
        assert_eq!(a.disk().list("/".as_ref()).await.unwrap(), ["data"]);
        assert!(b.disk().list("/".as_ref()).await.unwrap().is_empty());
    });
}
