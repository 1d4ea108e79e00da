//! Summing gradients over the ranks while the backward pass is still making them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use super::state::is_trained;
use crate::error::{Result, invalid};
use crate::ranks::Ticket;
use crate::{Gradients, Parameter, Ranks, Runtime, Tensor};

/// Floats in the bucket of the first layers. It is sent last, when no work is left to hide it, so it
/// is small. Each later bucket is twice as large, up to the most.
const LEAST_FLOATS: usize = 1 << 15;
const MOST_FLOATS: usize = 1 << 19;

pub(super) struct Buckets {
    ranks: Ranks,
    /// The last layers first. Every rank sends them in this order, whatever its tape's.
    buckets: Vec<Bucket>,
    /// From a parameter's id to its bucket, and its place among the members.
    places: HashMap<usize, (usize, usize)>,
    under_way: Vec<Ticket<[Vec<f32>; 2]>>,
    seconds: f64,
}

#[derive(Default)]
struct Bucket {
    members: Vec<Member>,
    /// This rank's values, and their sum over the ranks.
    buffers: [Vec<f32>; 2],
}

struct Member {
    parameter: Parameter,
    /// The first float counts the ranks that have a gradient, and the rest are the gradient.
    slot: Range<usize>,
    is_filled: bool,
}

impl Buckets {
    /// A rank on its own has no buckets.
    pub fn new(ranks: Ranks, parameters: &[Parameter]) -> Self {
        let (mut buckets, mut capacity) = (Vec::<Bucket>::new(), LEAST_FLOATS / 2);
        for parameter in parameters.iter().filter(|&each| ranks.count() > 1 && is_trained(each)) {
            let len = 1 + parameter.shape().iter().product::<usize>();
            if buckets.last().is_none_or(|last| last.buffers[0].len() + len > capacity) {
                capacity = MOST_FLOATS.min(2 * capacity);
                buckets.push(Bucket::default());
            }
            let Bucket { members, buffers } = buckets.last_mut().expect("one was pushed");
            let slot = buffers[0].len()..buffers[0].len() + len;
            buffers.iter_mut().for_each(|buffer| buffer.resize(slot.end, 0.0));
            members.push(Member { parameter: parameter.clone(), slot, is_filled: false });
        }
        buckets.reverse();
        let mut places = HashMap::new();
        for (number, bucket) in buckets.iter().enumerate() {
            let ids = bucket.members.iter().map(|member| member.parameter.id());
            places.extend(ids.enumerate().map(|(place, id)| (id, (number, place))));
        }
        Self { ranks, buckets, places, under_way: Vec::new(), seconds: 0.0 }
    }

    /// Takes a gradient that is final, and sends the buckets that are now full.
    pub fn offer(&mut self, parameter: &Parameter, gradient: &Tensor) {
        let Some(&(number, place)) = self.places.get(&parameter.id()) else { return };
        let start = Instant::now();
        self.buckets[number].fill(place, Some(gradient));
        self.send_full();
        self.seconds += start.elapsed().as_secs_f64();
    }

    /// The sum of every rank's `own` gradients, the same to the bit on each.
    pub fn sum(&mut self, own: Gradients, runtime: &Runtime) -> Result<Gradients> {
        if self.ranks.count() == 1 {
            return Ok(own);
        }
        let start = Instant::now();
        if let Some((stray, _)) = own.iter().find(|(each, _)| !self.places.contains_key(&each.id()))
        {
            return Err(invalid!(
                "{stray:?} has a gradient, and was not among the model's unfrozen parameters when \
                 training began: the ranks cannot share it"
            ));
        }
        // The latest tape did not use these, or this rank had no image for it.
        for bucket in &mut self.buckets {
            for place in 0..bucket.members.len() {
                if !bucket.members[place].is_filled {
                    bucket.fill(place, own.get(&bucket.members[place].parameter));
                }
            }
        }
        self.send_full();
        drop(own);
        let mut total = Gradients::none(runtime);
        for (bucket, ticket) in self.buckets.iter_mut().zip(self.under_way.drain(..)) {
            bucket.buffers = ticket.wait()?;
            for Member { parameter, slot, is_filled } in &mut bucket.members {
                *is_filled = false;
                let (users, gradient) = bucket.buffers[1][slot.clone()].split_at(1);
                // A parameter that no rank used gets no weight decay either, as in one process.
                if users[0] > 0.0 {
                    total.add_values(parameter, gradient)?;
                }
            }
        }
        self.seconds += start.elapsed().as_secs_f64();
        Ok(total)
    }

    /// The time spent copying and waiting since the last call.
    pub fn take_seconds(&mut self) -> f64 {
        std::mem::take(&mut self.seconds)
    }

    fn send_full(&mut self) {
        while let Some(next) = self.buckets.get_mut(self.under_way.len())
            && next.members.iter().all(|member| member.is_filled)
        {
            self.under_way.push(self.ranks.start_sum(std::mem::take(&mut next.buffers)));
        }
    }
}

impl Bucket {
    fn fill(&mut self, place: usize, gradient: Option<&Tensor>) {
        let member = &mut self.members[place];
        let (users, values) = self.buffers[0][member.slot.clone()].split_at_mut(1);
        match gradient {
            Some(gradient) => values.copy_from_slice(gradient.as_slice()),
            None => values.fill(0.0),
        }
        (users[0], member.is_filled) = (f32::from(gradient.is_some()), true);
    }
}
