"""Times TensorFlow's kernels, in milliseconds a pass. Usage: tf_kernels.py THREADS"""

import sys
from collections.abc import Callable

import tensorflow as tf
from timing import Request, median_seconds, serve

ops = tf.raw_ops
Passes = dict[str, Callable[[], object]]


def compiled(kernel: Callable[..., object], *tensors: tf.Tensor) -> Callable[[], object]:
    graph = tf.function(kernel, autograph=False).get_concrete_function(*tensors)
    return lambda: graph(*tensors)


def convolution(shape: Request, x: tf.Tensor, geometry: Request) -> Passes:
    name = "DepthwiseConv2dNative" if shape["op"] == "depthwise" else "Conv2D"
    last = shape.get("out_channels") or shape["multiplier"]
    w = tf.random.normal([shape["window"], shape["window"], x.shape[3], last])

    def run(suffix: str, **inputs: object) -> tf.Tensor:
        return getattr(ops, name + suffix)(**inputs, **geometry)

    def backprop_input(w: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        return run("BackpropInput", input_sizes=x.shape, filter=w, out_backprop=dy)

    def backprop_filter(x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        return run("BackpropFilter", input=x, filter_sizes=w.shape, out_backprop=dy)

    dy = tf.random.normal(run("", input=x, filter=w).shape)
    return {
        "forward": compiled(lambda x, w: run("", input=x, filter=w), x, w),
        "backprop_input": compiled(backprop_input, w, dy),
        "backprop_filter": compiled(backprop_filter, x, dy),
    }


def max_pool(shape: Request, x: tf.Tensor, geometry: Request) -> Passes:
    size = [1, shape["window"], shape["window"], 1]
    window = {"ksize": size, "include_batch_in_index": True, **geometry}
    y, argmax = ops.MaxPoolWithArgmax(input=x, **window)

    def gradient(x: tf.Tensor, dy: tf.Tensor, argmax: tf.Tensor) -> tf.Tensor:
        return ops.MaxPoolGradWithArgmax(input=x, grad=dy, argmax=argmax, **window)

    return {
        "forward": compiled(lambda x: ops.MaxPoolWithArgmax(input=x, **window), x),
        "argmax_grad": compiled(gradient, x, tf.random.normal(y.shape), argmax),
    }


def measure(shape: Request) -> dict[str, float]:
    strides = [1, shape["stride"], shape["stride"], 1]
    geometry = {"strides": strides, "padding": shape["padding"].upper()}
    prepare = max_pool if shape["op"] == "max-pool" else convolution
    passes = prepare(shape, tf.random.normal(shape["input"]), geometry)
    return {name: 1e3 * median_seconds(work, shape["seconds"]) for name, work in passes.items()}


tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
tf.config.threading.set_inter_op_parallelism_threads(1)
serve(measure)
