use chiplog_core::batch::{Records, split};

use super::*;
use crate::cluster::compaction::{on_compacted, show};

#[test]
fn v4_a_fetch_of_one_batch_at_a_time_passes_the_gaps_of_a_compacted_log_from_any_offset() {
    on_compacted(&[], async |cluster, p| {
        cluster.put(p, &["a", "a", "b a a", "a", "a c a", "a", "d"]).await;
        cluster.let_compact().await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        for from in 0..11 {
            let (mut next, mut found) = (from, Vec::new());
            while next < 11 {
                let reply = kafka.call(12, fetch(cluster, &[(0, next)]).with_max_bytes(1)).await;
                let bytes = reply.responses[0].partitions[0].records.clone().unwrap();
                let (header, batch) = split(bytes).next().unwrap().unwrap();
                header.check_crc(&batch).unwrap();
                assert!((header.base_offset.0..header.end_offset().0).contains(&next));
                let records = Records::new(&batch).unwrap().map(Result::unwrap);
                found.extend(records.filter(|record| record.offset.0 >= next));
                next = header.end_offset().0;
            }
            let expected = match from {
                ..=2 => "b2 c7 a9 d10",
                3..=7 => "c7 a9 d10",
                8..=9 => "a9 d10",
                _ => "d10",
            };
            assert_eq!(show(&found), expected);
        }
    });
}
