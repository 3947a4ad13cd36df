//! Kafka's protocol on a real process, where a failed allocation would end it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::CommandExt;

use chiplog_net::kafka::APIS;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::harness::Broker;

const TWO_BILLION: [u8; 4] = 2_000_000_000_i32.to_be_bytes();
const TWO_BILLION_AS_VARINT: [u8; 5] = [0x80, 0xa8, 0xd6, 0xb9, 0x07];

/// All that the broker sends before it closes the connection.
fn exchange(broker: &Broker, key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let header = [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6]].concat();
    let size = (header.len() + body.len()) as u32;
    let (mut socket, mut reply) = (TcpStream::connect(broker.kafka.address()).unwrap(), Vec::new());
    socket.write_all(&[&size.to_be_bytes()[..], &header, body].concat()).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_end(&mut reply).unwrap();
    reply
}

#[test]
fn under_a_memory_cap_a_count_of_two_billion_in_any_api_closes_only_its_connection() {
    let mut broker = Broker::new(1);
    let mut serve = broker.serve_command();
    let cap = Rlimit { current: Some(1 << 30), maximum: Some(1 << 30) };
    #[expect(unsafe_code)]
    // SAFETY: `setrlimit` is one system call, which is allowed between fork and exec.
    unsafe {
        serve.pre_exec(move || Ok(setrlimit(Resource::Data, cap)?))
    };
    broker.start_with(serve);

    assert_eq!(exchange(&broker, 3, 1, &TWO_BILLION), b"");
    for api in APIS {
        // Zeros pass for any fields before the first array, in the oldest and in the newest layout.
        for (version, count) in [
            (*api.versions.start(), &TWO_BILLION[..]),
            (*api.versions.end(), &TWO_BILLION_AS_VARINT),
        ] {
            (0..32).for_each(|zeros| {
                _ = exchange(&broker, api.key, version, &[&vec![0; zeros], count].concat())
            });
        }
    }
    // A fetch of 400,000 partitions, under one name of 32,767 bytes.
    let (name, partitions) =
        ([&i16::MAX.to_be_bytes()[..], &[b'n'; 32_767]].concat(), vec![0; 400_000 * 16]);
    let fetch =
        [&[0; 17][..], &1_i32.to_be_bytes(), &name, &400_000_i32.to_be_bytes(), &partitions]
            .concat();
    assert_eq!(exchange(&broker, 1, 4, &fetch), b"");

    assert!(!exchange(&broker, 18, 0, &[]).is_empty());
    broker.stop();
}
