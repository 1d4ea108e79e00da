//! The three passes of both convolutions, and the bias, against the naive loop.

use mobigrad::geometry::{Padding, Window};
use mobigrad::kernels::{Convolution, Layout, Simd};
use mobigrad::ndarray::{Array4, Axis, s};

use crate::naive::Products;
use crate::placement::Placement::{self, End, Start};
use crate::placement::{Placed, written};
use crate::trial::{Dice, assert_close, at_any_thread_count, narrow};

/// Tight enough to miss no single product of the longest sum here.
const TOLERANCE: [f64; 2] = [2e-5, 1.0];
const RESULTS: [&str; 4] = ["output", "input gradient", "filter gradient", "bias gradient"];

#[derive(Clone, Copy, Debug)]
struct Case {
    products: Products,
    layout: Layout,
    has_bias: bool,
    /// Of the input, the filter and the output, and equally of their gradients.
    placements: [Placement; 3],
}

/// `last` is the number of output channels, or the depth multiplier.
fn case(depthwise: bool, input: [usize; 4], last: usize, window: Window) -> Case {
    let filter = [window.size[0], window.size[1], input[3], last];
    let products = Products { depthwise, input, filter, window };
    Case { products, layout: Layout::Nhwc, has_bias: last % 2 == 1, placements: [End; 3] }
}

fn dense(input: [usize; 4], outputs: usize, size: usize, stride: usize) -> Case {
    case(false, input, outputs, Window::new(size).stride(stride).padding(Padding::Same))
}

fn depthwise(input: [usize; 4], multiplier: usize, size: usize, stride: usize) -> Case {
    case(true, input, multiplier, Window::new(size).stride(stride).padding(Padding::Centered))
}

impl Case {
    fn at(self, placement: Placement) -> Self {
        Self { placements: [placement; 3], ..self }
    }

    fn nchw(self) -> Self {
        Self { layout: Layout::Nchw, ..self }
    }

    fn op(&self) -> Convolution {
        let Products { depthwise, window, .. } = self.products;
        let op = if depthwise { Convolution::depthwise() } else { Convolution::dense() };
        let op = op.stride(window.stride).dilation(window.dilation);
        op.padding(window.padding).layout(self.layout)
    }

    fn check(self) {
        eprintln!("{self:?}");
        let Self { products, placements: [at_x, at_w, at_y], .. } = self;
        let (mut dice, shape) = (Dice::new(1), products.output_shape().unwrap());
        let [x, w, dy] = [products.input, products.filter, shape].map(|shape| dice.noise(shape));
        let bias = self.has_bias.then(|| dice.noise([1, 1, 1, shape[3]]));
        let [xs, ws, dys] = [&x, &w, &dy].map(|array| array.as_slice().unwrap());
        let mut y = products.forward(xs, ws);
        bias.iter().for_each(|bias| y += bias);
        let [dx, dw] = products.backward(xs, ws, dys);
        let db = (0..3).fold(dy.clone(), |sum, i| sum.sum_axis(Axis(i)).insert_axis(Axis(i)));

        let axes = if self.layout == Layout::Nchw { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
        let [x, dy, y, dx] = [x, dy, y, dx].map(|array| array.permuted_axes(axes));
        let place = |array: &Array4<f64>, at| Placed::copy(narrow(array).view(), at);
        let mut placed = [place(&x, at_x), place(&w, at_w), place(&dy, at_y)];
        let [x, w, dy] = placed.each_mut().map(Placed::view_mut);
        let mut bias = bias.map(|bias| place(&bias, at_w));
        let bias = bias.as_mut().map(|bias| bias.view_mut().slice_move(s![0, 0, 0, ..]));
        let is_large = x.len() + w.len() + dy.len() > 50_000;
        for simd in Simd::available() {
            let (op, bias) = (self.op().simd(simd), bias.as_ref().map(|bias| bias.view()));
            let run = || {
                vec![
                    written(dy.dim(), at_y, |to| op.forward_into(x.view(), w.view(), bias, to)),
                    written(x.dim(), at_x, |to| op.backprop_input_into(w.view(), dy.view(), to)),
                    written(w.dim(), at_w, |to| op.backprop_filter_into(x.view(), dy.view(), to)),
                    written(db.dim(), at_w, |to| {
                        op.backprop_bias_into(dy.view(), to.slice_move(s![0, 0, 0, ..]))
                    }),
                ]
            };
            let results = if is_large { at_any_thread_count((self, simd), run) } else { run() };
            for ((name, got), expected) in RESULTS.iter().zip(results).zip([&y, &dx, &dw, &db]) {
                assert_close((name, simd, self), &got, expected, TOLERANCE);
            }
        }
    }
}

/// Checks `count` cases with random channels, layouts and placements.
fn check_random(depthwise: bool, count: usize, draw: impl Fn(&mut Dice) -> ([usize; 2], Window)) {
    const CHANNELS: [usize; 17] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 49, 65, 88];
    let mut dice = Dice::new(count as u64 + u64::from(depthwise));
    let cases = std::iter::repeat_with(|| {
        let ([rows, columns], window) = draw(&mut dice);
        let input = [1 + dice.below(3), rows, columns, dice.pick(&CHANNELS)];
        let last = match (depthwise, dice.below(3)) {
            (false, _) => dice.pick(&CHANNELS),
            (true, 0) => 1 + dice.below(20),
            (true, _) => 1,
        };
        Case {
            layout: dice.pick(&[Layout::Nhwc, Layout::Nhwc, Layout::Nhwc, Layout::Nchw]),
            has_bias: dice.pick(&[false, true]),
            placements: [(); 3].map(|()| Placement::any(&mut dice)),
            ..case(depthwise, input, last, window)
        }
    });
    let is_quick = |Case { products, .. }: &Case| {
        let weights: usize = products.filter.iter().product();
        products.output_shape().is_some_and(|[batch, rows, columns, channels]| {
            let pixels = batch * rows * columns;
            pixels * weights < 1 << 21 && pixels * channels < 40_000
        })
    };
    cases.filter(is_quick).take(count).for_each(Case::check);
}

fn any_padding(dice: &mut Dice, most: usize) -> Padding {
    let explicit = Padding::Explicit([(); 4].map(|()| dice.below(most + 1)));
    dice.pick(&[Padding::Same, Padding::Valid, Padding::Centered, explicit])
}

/// The square windows that networks use and that are tuned hardest.
fn usual(dice: &mut Dice) -> ([usize; 2], Window) {
    let window = Window::new(dice.pick(&[1, 1, 2, 3, 3, 3, 5, 5, 7])).stride(dice.pick(&[1, 2]));
    ([1 + dice.below(12), 1 + dice.below(45)], window.padding(any_padding(dice, 3)))
}

fn unusual(dice: &mut Dice) -> ([usize; 2], Window) {
    let [size, stride, dilation] =
        [&[1, 2, 3, 3, 4, 5, 7, 11][..], &[1, 1, 2, 2, 3, 4, 6], &[1, 1, 1, 2, 3, 4]]
            .map(|choices| [dice.pick(choices), dice.pick(choices)]);
    let window = Window { size, stride, dilation, padding: any_padding(dice, 9) };
    ([1 + dice.below(16), 1 + dice.below(40)], window)
}

/// Windows that lie mostly, or wholly, in the padding.
fn extreme(dice: &mut Dice) -> ([usize; 2], Window) {
    let [size, stride, dilation] =
        [&[1, 2, 3, 5][..], &[1, 2, 97, 5000, 32_767], &[1, 50, 5000, 32_767]]
            .map(|choices| [dice.pick(choices), dice.pick(choices)]);
    let sides = [(); 4].map(|()| dice.pick(&[0, 1, 50, 97, 5000, 32_767]));
    let padding = dice.pick(&[Padding::Same, Padding::Centered, Padding::Explicit(sides)]);
    ([1 + dice.below(6), dice.pick(&[1, 5, 60, 110])], Window { size, stride, dilation, padding })
}

#[test]
fn usual_windows() {
    check_random(true, 400, usual);
    check_random(false, 400, usual);
}

#[test]
fn unusual_windows() {
    check_random(true, 250, unusual);
    check_random(false, 250, unusual);
}

#[test]
fn huge_strides_dilations_and_padding() {
    check_random(true, 60, extreme);
    check_random(false, 60, extreme);
}

#[test]
fn every_channel_tail_stays_off_the_guard_pages() {
    for channels in 1..=33 {
        let input = [1, 3, 9, channels];
        for case in [
            depthwise(input, 1, 3, 1),
            depthwise(input, 1, 5, 2),
            depthwise([1, 3, 9, 3], channels, 3, 1),
            dense(input, 34 - channels, 1, 1),
            dense(input, channels, 3, 2),
            dense(input, channels, 1, 1).nchw(),
        ] {
            case.at(End).check();
            case.at(Start(0)).check();
        }
    }
}

/// Vectors span pixels here, so every way for a row to end within a block is tried.
#[test]
fn few_channels_at_any_width() {
    let mut dice = Dice::new(7);
    for width in 3..130 {
        let (channels, multiplier) = (1 + dice.below(8), dice.pick(&[1, 1, 2, 3, 4, 8]));
        let (size, stride) = (dice.pick(&[2, 3, 3, 5]), dice.pick(&[1, 1, 2, 3]));
        depthwise([2, 4, width, channels], multiplier, size, stride).at(End).check();
    }
}

/// Narrow panels take the depth in pairs, and an odd run ends in a single step.
#[test]
fn every_width_of_panel_at_odd_and_even_depths() {
    for outputs in (1..=136).filter(|outputs| outputs % 4 < 2) {
        dense([1, 3, 5, 3], outputs, 3, 1).check();
        dense([1, 3, 3, 17 + outputs % 3], outputs, 1, 1).check();
        dense([1, 5, 4, outputs], 5, 3, 2).check();
    }
}

/// The lanes run along the input channels here.
#[test]
fn few_outputs_of_many_inputs() {
    for outputs in 1..=9 {
        dense([1, 1, 5 + outputs, 300 + outputs], outputs, 1, 1).at(End).check();
        dense([2, 9, 6 + outputs, 40 + 7 * outputs], outputs, 3, 1 + outputs % 2).at(End).check();
    }
}

#[test]
fn work_that_is_cut_into_tasks() {
    [
        depthwise([8, 28, 28, 72], 1, 3, 1),
        depthwise([1, 113, 111, 40], 1, 3, 2).at(Start(0)),
        depthwise([3, 29, 31, 120], 1, 5, 2).nchw(),
        depthwise([1, 7, 7, 1153], 1, 5, 1),
        depthwise([32, 3, 3, 576], 1, 5, 1),
        depthwise([2, 33, 35, 24], 1, 7, 1),
        depthwise([2, 67, 65, 3], 8, 7, 2),
        depthwise([1, 2, 9001, 17], 1, 3, 1),
        depthwise([1, 9001, 1, 17], 2, 3, 2),
        dense([4, 65, 63, 3], 32, 3, 2),
        dense([2, 56, 57, 16], 96, 1, 1).at(Start(0)),
        dense([2, 28, 29, 144], 24, 1, 1).nchw(),
        dense([3, 27, 27, 33], 47, 3, 2),
        dense([1, 19, 19, 48], 50, 5, 1),
        dense([2, 31, 33, 40], 56, 1, 2),
        dense([1, 3, 5001, 5], 19, 3, 1),
    ]
    .into_iter()
    .for_each(Case::check);
}

#[test]
fn large_filters() {
    [
        dense([1, 1, 1, 1000], 999, 1, 1),
        dense([5, 1, 1, 520], 1000, 1, 1).at(Start(0)),
        dense([2, 7, 7, 961], 161, 1, 1),
        dense([2, 7, 7, 161], 961, 1, 1),
        dense([1, 20, 19, 530], 521, 1, 1),
        dense([3, 21, 21, 777], 9, 1, 1),
        dense([5, 31, 30, 490], 113, 1, 1),
        dense([1, 5, 6, 200], 203, 3, 1),
        dense([2, 7, 7, 130], 260, 3, 2),
    ]
    .into_iter()
    .for_each(Case::check);
}

/// The output, the input gradient or both are large enough to bypass the caches.
#[test]
fn streamed_depthwise() {
    [
        depthwise([3, 243, 241, 24], 1, 3, 1).at(Start(3)),
        depthwise([5, 161, 163, 33], 1, 3, 2).at(End),
        depthwise([2, 150, 150, 96], 1, 5, 2).at(Start(0)),
        depthwise([3, 243, 241, 3], 8, 2, 1).at(Start(15)),
        depthwise([1, 57, 1203, 35], 1, 3, 1).at(Start(5)),
        depthwise([1, 9, 3001, 5], 4, 3, 2).at(End),
        depthwise([3, 211, 213, 2], 8, 3, 1).at(Start(0)),
    ]
    .into_iter()
    .for_each(Case::check);
}

#[test]
fn streamed_dense() {
    [
        dense([3, 243, 241, 5], 24, 1, 1).at(Start(1)),
        dense([5, 161, 163, 33], 4, 1, 1).at(End),
        dense([5, 161, 163, 33], 3, 3, 2).at(Start(7)),
        dense([2, 150, 150, 2], 96, 3, 1).at(Start(0)),
    ]
    .into_iter()
    .for_each(Case::check);
}

#[test]
fn an_empty_batch_has_gradients_of_zero() {
    for (size, stride) in [(1, 1), (3, 1), (3, 2)] {
        for case in [dense([0, 5, 5, 3], 7, size, stride), depthwise([0, 5, 5, 3], 2, size, stride)]
        {
            case.check();
            case.nchw().check();
        }
    }
}

#[test]
fn broadcast_views_through_the_allocating_forms() -> mobigrad::Result<()> {
    let mut dice = Dice::new(2);
    for case in [dense([3, 6, 9, 5], 7, 3, 2), depthwise([3, 6, 9, 5], 2, 3, 1)] {
        let products = case.products;
        let shapes = [products.input, products.filter, products.output_shape().unwrap()];
        for (axis, simd) in (0..4).flat_map(|i| Simd::available().into_iter().map(move |s| (i, s)))
        {
            let slabs = shapes.map(|mut shape| {
                shape[axis] = 1;
                narrow(&dice.noise(shape))
            });
            let views = [0, 1, 2].map(|index| slabs[index].broadcast(shapes[index]).unwrap());
            let [xs, ws, dys] = views.map(|view| Vec::from_iter(view.iter().map(|&x| x.into())));
            let ([x, w, dy], op) = (views, case.op().simd(simd));
            let [dx, dw] = products.backward(&xs, &ws, &dys);
            for (got, expected) in [
                (op.forward(x, w, None)?, products.forward(&xs, &ws)),
                (op.backprop_input(products.input, w, dy)?, dx),
                (op.backprop_filter(x, products.filter, dy)?, dw),
            ] {
                assert_close((axis, simd, case), &got, &expected, TOLERANCE);
            }
            let db = dy.axis_iter(Axis(3)).map(|all| all.mapv(f64::from).sum());
            let db = mobigrad::ndarray::Array1::from_iter(db);
            assert_close((axis, simd, case), &op.backprop_bias(dy)?, &db, TOLERANCE);
        }
    }
    Ok(())
}

/// A kernel that multiplies a neighbour by a padded zero would spread the NaN.
#[test]
fn a_nan_reaches_only_the_outputs_that_read_it() -> mobigrad::Result<()> {
    let input = [2, 7, 16, 19];
    for case in [
        dense(input, 5, 1, 1),
        dense(input, 5, 3, 2),
        depthwise(input, 1, 3, 1),
        depthwise(input, 1, 5, 2),
        depthwise(input, 3, 3, 1),
    ] {
        let (products, mut dice) = (case.products, Dice::new(3));
        let (mut x, w) = (dice.noise(input), dice.noise(products.filter));
        for at in [[0, 6, 15, 18], [1, 3, 0, 0], [1, 0, 8, 16]] {
            x[at] = f64::NAN;
        }
        let expected = products.forward(x.as_slice().unwrap(), w.as_slice().unwrap());
        for simd in Simd::available() {
            let got = case.op().simd(simd).forward(narrow(&x).view(), narrow(&w).view(), None)?;
            assert_close((simd, case), &got, &expected, TOLERANCE);
        }
    }
    Ok(())
}

#[test]
#[cfg(target_arch = "aarch64")]
fn arm_has_the_neon_path() {
    assert_eq!(Simd::available().last().unwrap().name(), "neon");
}
