use super::*;

fn set_voter(cluster: &mut Cluster, id: i32, votes: bool) -> Result<Vec<i32>, String> {
    let request = ControlRequest::SetVoter { broker: BrokerId(id), votes };
    cluster.call(request).map_err(|refusal| refusal.message)?;
    Ok(cluster.view.voters.iter().map(|id| id.0).collect())
}

#[test]
fn c2_no_change_of_voters_may_leave_a_majority_down() {
    let mut cluster = Cluster::new(4, &[]);
    cluster.view.apply(Record::SetVoters([1, 2, 3].map(BrokerId).into()));
    cluster.view.apply(Record::SetStanding { broker: BrokerId(3), standing: Standing::Fenced });
    assert!(set_voter(&mut cluster, 2, false).unwrap_err().contains("no majority"));
    assert!(set_voter(&mut cluster, 9, true).unwrap_err().contains("no broker 9"));
    assert!(!cluster.view.have_voters_changed);
    assert_eq!(set_voter(&mut cluster, 3, false), Ok(vec![1, 2]));
    assert!(set_voter(&mut cluster, 3, true).unwrap_err().contains("is down"));
    assert_eq!(set_voter(&mut cluster, 2, false), Ok(vec![1]));
    assert!(set_voter(&mut cluster, 1, false).unwrap_err().contains("the last voter"));
    assert_eq!(set_voter(&mut cluster, 4, true), Ok(vec![1, 4]));
    assert!(cluster.view.have_voters_changed);
}

#[test]
fn after_a_recovery_an_election_trusts_no_isr_and_waits_for_every_replica() {
    for does_the_other_return in [true, false] {
        let mut cluster = Cluster::with_partition(3, &[("min.insync.replicas", "1")]);
        cluster.drop_followers(&[2, 3]);
        cluster.view = cluster.view.clone().recovered_by(BrokerId(1));
        cluster.cut_power();
        for id in [1, 3] {
            cluster.restart(id, LastStop::Clean);
            cluster.report(id, (0, 5));
        }
        cluster.pass(3 * PATIENCE);
        cluster.report(1, (0, 5));
        assert_eq!(cluster.leader(), None);
        if does_the_other_return {
            cluster.restart(2, LastStop::Clean);
            cluster.report(2, (0, 9));
        } else {
            cluster.pass(60 * PATIENCE);
            cluster.report(1, (0, 5));
        }
        assert_eq!(cluster.leader(), Some(if does_the_other_return { 2 } else { 1 }));
    }
}
