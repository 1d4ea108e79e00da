//! Max-pool, its argmax and both of its gradients, against the naive loop.

use mobigrad::geometry::{Padding, Window};
use mobigrad::kernels::{MaxPool, Simd};
use mobigrad::ndarray::{Array4, Axis};

use crate::naive;
use crate::placement::Placement::{self, End, Start};
use crate::placement::{Placed, written};
use crate::trial::{Dice, assert_close, at_any_thread_count, narrow};

#[derive(Clone, Copy, Debug)]
struct Case {
    input: [usize; 4],
    window: Window,
    include_batch: bool,
    propagate_nans: bool,
    /// The share of the input that is NaN or infinite.
    special: f64,
    /// Of the input, the output and the argmax.
    placements: [Placement; 3],
}

fn case(input: [usize; 4], size: usize, stride: usize, placement: Placement) -> Case {
    Case {
        input,
        window: Window::new(size).stride(stride).padding(Padding::Same),
        include_batch: input[3] % 2 == 1,
        propagate_nans: true,
        special: 0.01,
        placements: [placement; 3],
    }
}

impl Case {
    fn check(self) {
        eprintln!("{self:?}");
        let Self { input, window, placements: [at_x, at_y, at_argmax], .. } = self;
        let mut dice = Dice::new(1);
        // Whole numbers make ties, and wide windows need more of them to have a late winner.
        let levels = (window.size[0] * window.size[1]) as f64;
        let x = dice.noise(input).mapv(|x| match x + 1.0 < 2.0 * self.special {
            true => dice.pick(&[f64::NAN, f64::INFINITY, -f64::INFINITY, -f64::INFINITY]),
            false => (levels * x).round(),
        });
        let seen = x.iter().map(|&x| if self.propagate_nans { x } else { x.max(-f64::INFINITY) });
        let seen = Vec::from_iter(seen);
        let winners = naive::argmax(input, window, &seen);
        let (dy, ddx) = (dice.noise(winners.dim()), dice.noise(input));
        let mut dx = Array4::zeros(input);
        winners.iter().zip(&dy).for_each(|(&at, dy)| dx.as_slice_mut().unwrap()[at] += dy);
        let [y, ddy] = [&seen, ddx.as_slice().unwrap()].map(|from| winners.mapv(|at| from[at]));
        let modulus = if self.include_batch { usize::MAX } else { input[1..].iter().product() };
        let argmax = winners.mapv(|at| (at % modulus) as i64);

        let mut placed = [(&x, at_x), (&dy, at_y), (&ddx, at_x)]
            .map(|(array, at)| Placed::copy(narrow(array).view(), at));
        let [x, dy, ddx] = placed.each_mut().map(Placed::view_mut);
        let mut given = Placed::copy(argmax.view(), at_argmax);
        let given = given.view_mut();
        for simd in Simd::available() {
            let op = MaxPool::new(window.size).stride(window.stride).padding(window.padding);
            let op = op.include_batch_in_index(self.include_batch).simd(simd);
            let op = if self.propagate_nans { op } else { op.propagate_nans(false) };
            let run = || {
                let mut found = Placed::blank(y.dim().into(), at_argmax);
                let y =
                    written(y.dim(), at_y, |to| op.forward_into(x.view(), to, found.view_mut()));
                let found = found.into_array();
                let wrong = found.iter().zip(&argmax).enumerate().find(|(_, (a, b))| a != b);
                assert_eq!(wrong, None, "argmax on {simd:?}: {self:?}");
                let (argmax, ddx) = (given.view(), ddx.view());
                let dx = written(input, at_x, |to| op.argmax_grad_into(dy.view(), argmax, to));
                let ddy = written(y.dim(), at_y, |to| op.argmax_grad_grad_into(ddx, argmax, to));
                vec![y, dx, ddy]
            };
            let got = if x.len() > 50_000 { at_any_thread_count((self, simd), run) } else { run() };
            assert_close(("output", simd, self), &got[0], &y, [0.0; 2]);
            assert_close(("argmax_grad", simd, self), &got[1], &dx, [1e-5, 1.0]);
            assert_close(("argmax_grad_grad", simd, self), &got[2], &ddy, [0.0; 2]);
        }
    }
}

#[test]
fn random_windows_and_options() {
    let mut dice = Dice::new(4);
    let cases = std::iter::repeat_with(|| {
        let is_square = dice.below(3) > 0;
        let [size, stride] = [&[1, 2, 2, 3, 3, 3, 5, 7, 18][..], &[1, 1, 2, 2, 2, 3, 5, 32_767]]
            .map(|choices| [dice.pick(choices), dice.pick(choices)])
            .map(|pair| if is_square { [pair[0]; 2] } else { pair });
        let explicit = Padding::Explicit([0, 0, 1, 1].map(|axis| dice.below(size[axis])));
        let padding = dice.pick(&[Padding::Same, Padding::Valid, Padding::Centered, explicit]);
        let channels = dice.pick(&[1, 2, 3, 7, 8, 9, 16, 17, 24, 33, 65]);
        Case {
            input: [
                dice.pick(&[0, 1, 1, 2, 2, 3]),
                1 + dice.below(12),
                1 + dice.below(32),
                channels,
            ],
            window: Window::new(size).stride(stride).padding(padding),
            include_batch: dice.pick(&[false, true]),
            propagate_nans: dice.pick(&[false, true]),
            special: dice.pick(&[0.0, 0.0, 0.05, 1.0]),
            placements: [(); 3].map(|()| Placement::any(&mut dice)),
        }
    });
    let fits = |case: &Case| naive::output_shape(case.input, case.window, 1).is_some();
    cases.filter(fits).take(600).for_each(Case::check);
}

#[test]
fn every_channel_tail_stays_off_the_guard_pages() {
    for channels in 1..=33 {
        for placement in [Start(0), End] {
            case([1, 4, 11, channels], 3, 2, placement).check();
            case([1, 4, 10, channels], 2, 2, placement).check();
        }
    }
}

#[test]
fn work_that_is_cut_into_tasks() {
    case([1, 113, 111, 40], 3, 2, End).check();
    case([9, 28, 28, 72], 2, 2, Start(0)).check();
    case([2, 20, 21, 385], 3, 1, End).check();
    case([2, 41, 40, 19], 19, 5, End).check();
    case([1, 2, 9001, 9], 2, 3, End).check();
}

/// The argmax or the input gradient is over 16 MB, and bypasses the caches.
#[test]
fn streamed() {
    case([3, 243, 241, 24], 2, 1, Start(3)).check();
    case([5, 113, 115, 33], 3, 1, End).check();
    case([4, 183, 181, 64], 3, 2, Start(0)).check();
}

/// A caller's argmax may point anywhere in its image, in any order.
#[test]
fn gradients_follow_an_argmax_from_outside_the_window() -> mobigrad::Result<()> {
    let (input, output, mut dice) = ([3, 30, 22, 5], [3, 15, 11, 5], Dice::new(5));
    let argmax = Array4::from_shape_simple_fn(output, || dice.below(30 * 22 * 5) as i64);
    let (slab, ddx) = (dice.noise([3, 1, 11, 5]), dice.noise(input));
    let (mut dx, mut ddy) = (Array4::zeros(input), Array4::zeros(output));
    for (at @ (image, _, column, channel), &index) in argmax.indexed_iter() {
        let index = index as usize;
        dx.index_axis_mut(Axis(0), image).into_slice().unwrap()[index] +=
            slab[[image, 0, column, channel]];
        ddy[at] = ddx.index_axis(Axis(0), image).to_slice().unwrap()[index];
    }
    let slab = narrow(&slab);
    let dy = slab.broadcast(output).unwrap();
    for simd in Simd::available() {
        let op = MaxPool::new(2).simd(simd);
        let got = written(input, End, |to| op.argmax_grad_into(dy, argmax.view(), to));
        assert_close(simd, &got, &dx, [1e-6, 1.0]);
        let got = op.argmax_grad_grad(narrow(&ddx).view(), argmax.view())?;
        assert_close(simd, &got, &ddy, [0.0; 2]);
    }
    Ok(())
}

/// One image is shared among threads by rows, which must not lose an index that leaves its window.
#[test]
fn a_stray_argmax_in_a_large_image() -> mobigrad::Result<()> {
    let (input, mut dice) = ([1, 120, 90, 24], Dice::new(6));
    let op = MaxPool::new(3).stride(2);
    let (output, found) = op.forward(narrow(&dice.noise(input)).view())?;
    let (dy, last) = (dice.noise(output.dim()), output.len() - 1);
    for (place, index) in [(0, 120 * 90 * 24 - 1), (last, 0), (last / 2, 7)] {
        let (mut argmax, mut dx) = (found.clone(), Array4::zeros(input));
        argmax.as_slice_mut().unwrap()[place] = index;
        argmax.iter().zip(&dy).for_each(|(&at, dy)| dx.as_slice_mut().unwrap()[at as usize] += dy);
        let run = || vec![op.argmax_grad(input, narrow(&dy).view(), argmax.view()).unwrap()];
        assert_close(place, &at_any_thread_count(place, run)[0], &dx, [1e-6, 1.0]);
    }
    Ok(())
}
