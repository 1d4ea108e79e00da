//! Convolutions, matrix products and pools.

use mobigrad::geometry::{Padding, Window};
use mobigrad::{Result, Var};

use super::{Expr, Values, by_channel, channel_sums, flat, shaped};
use crate::naive::{self, Products};

impl Expr<'_> {
    fn image_shape(self) -> [usize; 4] {
        self.shape().try_into().unwrap()
    }

    /// A leaf that keeps the size of an output that sums `fan_in` products near that of an input.
    fn weights(self, shape: &[usize], fan_in: usize) -> Self {
        let bound = 2.0 / fan_in.isqrt().next_power_of_two() as f64;
        self.graph.between(shape, [-bound, bound])
    }

    /// `operands` are the filter and perhaps a bias.
    fn convolve(
        self,
        products: Products,
        shape: Vec<usize>,
        operands: &[Self],
        op: impl Fn(Var, &Var, Option<&Var>) -> Result<Var> + Sync + 'static,
    ) -> Self {
        let Products { depthwise, window, .. } = products;
        self.op(
            &format!("{} {:?}", if depthwise { "depthwise" } else { "dense" }, window.stride),
            operands,
            move |x, operands| op(x, &operands[0], operands.get(1)),
            move |x| {
                let y = products.forward(flat(x[0]), flat(x[1])).into_flat();
                let bias = x.get(2).map(|bias| flat(bias));
                by_channel(&shape, |i, c| y[i] + bias.map_or(0.0, |bias| bias[c]))
            },
            move |x, dy| {
                let (shape, dy) = (dy.shape(), flat(dy));
                let [dx, dw] = products.backward(flat(x[0]), flat(x[1]), dy);
                let db = channel_sums(shape, |i, _| dy[i]);
                let gradients = [dx.into_flat().to_vec(), dw.into_flat().to_vec(), db];
                x.iter().zip(gradients).map(|(x, gradient)| shaped(x.shape(), gradient)).collect()
            },
        )
    }

    /// A convolution with the given filter and perhaps a bias.
    pub fn convolve_with(self, depthwise: bool, operands: &[Self], window: Window) -> Self {
        let (input, filter) = (self.image_shape(), operands[0].image_shape());
        let products = Products { depthwise, input, filter, window };
        let op = if depthwise { Var::depthwise_conv2d } else { Var::conv2d };
        let shape = products.output_shape().unwrap().to_vec();
        self.convolve(products, shape, operands, move |x, w, b| op(x, w, b, window))
    }

    /// A convolution with new parameters. `last` is the output channels or the depth multiplier.
    pub fn convolution(self, depthwise: bool, last: usize, window: Window, bias: bool) -> Self {
        let ([rows, columns], channels) = (window.size, self.channels());
        let (reads, outputs) = if depthwise { (1, channels * last) } else { (channels, last) };
        let mut operands =
            vec![self.weights(&[rows, columns, channels, last], rows * columns * reads)];
        operands.extend(bias.then(|| self.graph.x(&[outputs])));
        self.convolve_with(depthwise, &operands, window)
    }

    /// A dense convolution whose filter is zero between the groups.
    pub fn grouped(self, outputs: usize, groups: usize, window: Window, bias: bool) -> Self {
        let (input, [rows, columns], each) =
            (self.image_shape(), window.size, self.channels() / groups);
        let products = Products {
            depthwise: false,
            input,
            filter: [rows, columns, input[3], outputs],
            window,
        };
        let mut operands =
            vec![self.weights(&[rows, columns, each, outputs], rows * columns * each)];
        operands.extend(bias.then(|| self.graph.x(&[outputs])));
        let place = move |i: usize| {
            let (tap, channel, output) = (i / outputs / each, i / outputs % each, i % outputs);
            (tap * input[3] + output / (outputs / groups) * each + channel) * outputs + output
        };
        let widened = move |filter: &Values| {
            let mut dense = vec![0.0; filter.len() * groups];
            flat(filter).iter().enumerate().for_each(|(i, &weight)| dense[place(i)] = weight);
            dense
        };
        let shape = products.output_shape().unwrap();
        self.op(
            &format!("{groups} groups {window:?}"),
            &operands,
            move |x, operands| x.grouped_conv2d(&operands[0], operands.get(1), groups, window),
            move |x| {
                let y = products.forward(flat(x[0]), &widened(x[1])).into_flat();
                by_channel(&shape, |i, c| y[i] + x.get(2).map_or(0.0, |bias| flat(bias)[c]))
            },
            move |x, dy| {
                let [dx, dw] = products
                    .backward(flat(x[0]), &widened(x[1]), flat(dy))
                    .map(|it| it.into_flat());
                let dw = (0..x[1].len()).map(|i| dw[place(i)]).collect();
                let gradients = [dx.to_vec(), dw, channel_sums(&shape, |i, _| flat(dy)[i])];
                x.iter().zip(gradients).map(|(x, gradient)| shaped(x.shape(), gradient)).collect()
            },
        )
    }

    /// The adjoint of the convolution from `[rows, columns, outputs]` to this.
    pub fn transposed(self, [rows, columns, outputs]: [usize; 3], window: Window) -> Self {
        let input = [self.shape()[0], rows, columns, outputs];
        let filter = [window.size[0], window.size[1], outputs, self.channels()];
        let (products, zeros) = (
            Products { depthwise: false, input, filter, window },
            vec![0.0; input.iter().product()],
        );
        assert_eq!(products.output_shape().unwrap(), self.image_shape());
        self.op(
            &format!("transposed {window:?}"),
            &[self.weights(&filter, self.channels()), self.graph.x(&[outputs])],
            move |x, operands| x.conv_transpose2d(&operands[0], Some(&operands[1]), window),
            move |x| {
                let [y, _] = products.backward(&zeros, flat(x[1]), flat(x[0]));
                y.into_dyn() + x[2]
            },
            move |x, dy| {
                let [_, dw] = products.backward(flat(dy), flat(x[1]), flat(x[0]));
                let db = shaped(&[outputs], channel_sums(&input, |i, _| flat(dy)[i]));
                vec![products.forward(flat(dy), flat(x[1])).into_dyn(), dw.into_dyn(), db]
            },
        )
    }

    pub fn dense(self, outputs: usize, size: usize, stride: usize) -> Self {
        self.convolution(false, outputs, centered(size, stride), false)
    }

    pub fn depthwise(self, size: usize, stride: usize) -> Self {
        self.convolution(true, 1, centered(size, stride), false)
    }

    pub fn linear(self, outputs: usize, bias: bool) -> Self {
        let mut shape = self.shape();
        let inputs = shape.pop().unwrap();
        let (input, filter) = ([shape.iter().product(), 1, 1, inputs], [1, 1, inputs, outputs]);
        let products = Products { depthwise: false, input, filter, window: Window::new(1) };
        let mut operands = vec![self.weights(&[inputs, outputs], inputs)];
        operands.extend(bias.then(|| self.graph.x(&[outputs])));
        shape.push(outputs);
        self.convolve(products, shape, &operands, Var::linear)
    }

    pub fn max_pool(self, window: Window) -> Self {
        let (shape, channels, x) = (self.image_shape(), self.channels(), self.value());
        let argmax = move |x: &Values| naive::argmax(shape, window, flat(x));
        let (winners, x) = (argmax(&x).into_flat(), flat(&x));
        naive::for_each_tap(shape, window, |to, _, from| {
            let gap = |c| x[winners[to * channels + c]] - x[from * channels + c];
            (0..channels).for_each(|c| self.graph.approach(gap(c)));
        });
        self.op(
            &format!("max_pool {:?} {:?}", window.size, window.stride),
            &[],
            move |x, _| x.max_pool2d(window),
            move |x| argmax(x[0]).mapv(|at| flat(x[0])[at]).into_dyn(),
            move |x, dy| {
                let mut dx = vec![0.0; x[0].len()];
                argmax(x[0]).iter().zip(flat(dy)).for_each(|(&at, dy)| dx[at] += dy);
                vec![shaped(&shape, dx)]
            },
        )
    }

    /// Padding counts as zeros.
    pub fn avg_pool(self, window: Window) -> Self {
        let (input, [rows, columns]) = (self.image_shape(), window.size);
        let filter = [rows, columns, input[3], 1];
        let products = Products { depthwise: true, input, filter, window };
        let shares = move || vec![1.0 / (rows * columns) as f64; rows * columns * input[3]];
        self.op(
            &format!("avg_pool {:?} {:?}", window.size, window.stride),
            &[],
            move |x, _| x.avg_pool2d(window),
            move |x| products.forward(flat(x[0]), &shares()).into_dyn(),
            move |x, dy| {
                let [dx, _] = products.backward(flat(x[0]), &shares(), flat(dy));
                vec![dx.into_dyn()]
            },
        )
    }
}

pub fn centered(size: usize, stride: usize) -> Window {
    Window::new(size).stride(stride).padding(Padding::Centered)
}
