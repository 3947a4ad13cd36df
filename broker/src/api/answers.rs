//! A reply that is put together from parts that finish at different times.

use std::cell::RefCell;
use std::rc::Rc;

use chiplog_core::request::Outcome;
use chiplog_core::{ErrorCode, PartitionId, Refusal};

type Parts<T> = Vec<(PartitionId, Option<Result<T, Refusal>>)>;
type Finish<T> = Box<dyn FnOnce(Vec<Outcome<T>>)>;

/// Sends the reply when the last [`Answer`] to it is gone, so none can be forgotten.
pub(crate) struct Answers<T> {
    parts: RefCell<Parts<T>>,
    finish: Option<Finish<T>>,
}

/// The duty to answer for one partition.
pub(crate) struct Answer<T> {
    answers: Rc<Answers<T>>,
    place: usize,
}

impl<T> Answers<T> {
    pub(crate) fn new(count: usize, finish: impl FnOnce(Vec<Outcome<T>>) + 'static) -> Rc<Self> {
        let parts = RefCell::new(Vec::with_capacity(count));
        Rc::new(Self { parts, finish: Some(Box::new(finish)) })
    }

    pub(crate) fn expect(self: &Rc<Self>, partition: PartitionId) -> Answer<T> {
        let mut parts = self.parts.borrow_mut();
        parts.push((partition, None));
        Answer { answers: self.clone(), place: parts.len() - 1 }
    }
}

impl<T> Answer<T> {
    pub(crate) fn give(self, result: Result<T, Refusal>) {
        self.answers.parts.borrow_mut()[self.place].1 = Some(result);
    }
}

impl<T> Drop for Answers<T> {
    fn drop(&mut self) {
        let outcome = |(partition, result): (_, Option<_>)| Outcome {
            partition,
            result: result.unwrap_or_else(|| {
                Err(Refusal::new(ErrorCode::NotLeaderOrFollower, "the outcome is not known"))
            }),
        };
        if let Some(finish) = self.finish.take() {
            finish(self.parts.take().into_iter().map(outcome).collect());
        }
    }
}
