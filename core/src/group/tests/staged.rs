//! Offsets in transactions.

use super::*;

impl Rig {
    fn stage(&mut self, member: Option<&MemberRef>, by: i64, offset: i64) -> Result<(), ErrorCode> {
        let committed = Committed { offset: Offset(offset), ..Committed::default() };
        only(self.call(GroupAction::Stage {
            member: member.cloned(),
            offsets: vec![(first_of("t"), committed)],
            transaction: Enlistment { id: "x".into(), flow: Flow::Implicit },
            producer: ProducerRef { id: ProducerId(by), epoch: 0 },
        }))
    }

    fn is_stable(&mut self) -> bool {
        let partitions = Some(vec![first_of("t")]);
        let reply =
            self.call(GroupAction::Offsets { member: None, partitions, must_be_stable: true });
        matches!(reply.unwrap(), GroupReply::Offsets(_))
    }
}

#[test]
fn x2_a_member_that_the_group_has_left_behind_stages_nothing() {
    let mut rig = Rig::new();
    let member = rig.form(&[None]).remove(0);
    let earlier = MemberRef { epoch: member.epoch - 1, ..member.clone() };
    let stranger = MemberRef { id: "other".into(), ..member.clone() };
    assert_eq!(rig.stage(Some(&earlier), 1, 5), Err(ErrorCode::IllegalGeneration));
    assert_eq!(rig.stage(Some(&stranger), 1, 5), Err(ErrorCode::UnknownMemberId));
    assert!(rig.is_stable());
    rig.stage(Some(&member), 1, 5).unwrap();
    assert!(!rig.is_stable() && rig.offsets().is_empty());
}

#[test]
fn g2_the_last_offset_in_the_log_wins_in_whatever_order_transactions_end() {
    use Verdict::{Abort, Commit};
    let endings = [
        ([(1, Commit), (2, Commit), (3, Abort)], "t=2"),
        ([(3, Commit), (2, Commit), (1, Commit)], "t=3"),
        ([(3, Abort), (2, Abort), (1, Commit)], "t=0"),
    ];
    for (verdicts, expected) in endings {
        let mut rig = Rig::new();
        rig.stage(None, 1, 1).unwrap();
        rig.commit(None, "t", 0).unwrap();
        [2, 3].into_iter().for_each(|by| rig.stage(None, by, by).unwrap());
        verdicts.into_iter().for_each(|(by, it)| rig.groups.conclude(ProducerId(by), it));
        assert!(rig.is_stable());
        assert_eq!(rig.offsets(), [expected]);
        let size_bytes = rig.groups.size_bytes;
        rig.step(Groups::resume);
        assert_eq!(rig.groups.size_bytes, size_bytes);
    }
}

#[test]
fn g2_an_offset_does_not_expire_while_a_transaction_has_it_staged() {
    let mut rig = Rig::new();
    rig.commit(None, "t", 1).unwrap();
    rig.stage(None, 1, 2).unwrap();
    rig.pass_s(30 * 24 * 3600);
    rig.sweep();
    assert_eq!(rig.offsets(), ["t=1"]);
    rig.groups.conclude(ProducerId(1), Verdict::Abort);
    rig.sweep();
    assert_eq!((rig.groups.list(), rig.groups.size_bytes), (vec![], 0));
}
