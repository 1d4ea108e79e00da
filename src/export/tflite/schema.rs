//! The numbers of TFLite's `schema.fbs` that we write.

use super::table::Field;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Float = 0,
    Int32 = 2,
    Int8 = 9,
}

/// What an op does to its output as it stores it.
#[derive(Clone, Copy, PartialEq)]
pub enum Fused {
    None = 0,
    Relu = 1,
    Relu6 = 3,
}

#[derive(Clone, Copy)]
pub enum Padding {
    Same = 0,
    Valid = 1,
}

/// The fields of an op's options, in the schema's order.
pub type Options = Vec<Field>;

/// A built-in op.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Code {
    /// As TFLite Micro's resolver has it.
    pub name: &'static str,
    pub number: u8,
    /// The number of its options' table, or 0 for an op that needs none.
    pub options_type: u8,
    /// The oldest that do all that we ask of it, in float and in int8.
    pub versions: [i32; 2],
}

impl Code {
    pub const ADD: Self = Self::plain("Add", 0).with_options(11);
    pub const AVERAGE_POOL_2D: Self = Self::plain("AveragePool2D", 1).with_options(5);
    pub const BATCH_MAT_MUL: Self = Self::plain("BatchMatMul", 126).with_options(101);
    pub const CONCATENATION: Self = Self::plain("Concatenation", 2).with_options(10);
    pub const CONV_2D: Self = Self::plain("Conv2D", 3).with_options(1).since([1, 3]);
    pub const DEPTHWISE_CONV_2D: Self =
        Self::plain("DepthwiseConv2D", 4).with_options(2).since([2, 3]);
    pub const DEQUANTIZE: Self = Self::plain("Dequantize", 6).since([2, 2]);
    pub const DIV: Self = Self::plain("Div", 42).with_options(29).since([2, 2]);
    pub const GATHER: Self = Self::plain("Gather", 36).with_options(23);
    pub const GELU: Self = Self::plain("Gelu", 150).with_options(116);
    pub const HARD_SWISH: Self = Self::plain("HardSwish", 117).since([1, 1]);
    pub const LEAKY_RELU: Self = Self::plain("LeakyRelu", 98).with_options(75);
    pub const LOG_SOFTMAX: Self = Self::plain("LogSoftmax", 50);
    pub const LOGISTIC: Self = Self::plain("Logistic", 14);
    pub const MAX_POOL_2D: Self = Self::plain("MaxPool2D", 17).with_options(5);
    pub const MAXIMUM: Self = Self::plain("Maximum", 55);
    pub const MEAN: Self = Self::plain("Mean", 40).with_options(27);
    pub const MINIMUM: Self = Self::plain("Minimum", 57);
    pub const MUL: Self = Self::plain("Mul", 18).with_options(21).since([1, 3]);
    pub const PAD: Self = Self::plain("Pad", 34);
    pub const PAD_V2: Self = Self::plain("PadV2", 60);
    pub const QUANTIZE: Self = Self::plain("Quantize", 114).since([1, 1]);
    pub const RELU: Self = Self::plain("Relu", 19);
    pub const RELU6: Self = Self::plain("Relu6", 21);
    pub const RESHAPE: Self = Self::plain("Reshape", 22).since([1, 1]);
    pub const RESIZE_BILINEAR: Self =
        Self::plain("ResizeBilinear", 23).with_options(15).since([3, 3]);
    pub const RESIZE_NEAREST_NEIGHBOR: Self =
        Self::plain("ResizeNearestNeighbor", 97).with_options(74);
    pub const SLICE: Self = Self::plain("Slice", 65);
    pub const SOFTMAX: Self = Self::plain("Softmax", 25).with_options(9);
    pub const SUB: Self = Self::plain("Sub", 41).with_options(28);
    pub const SUM: Self = Self::plain("Sum", 74).with_options(27);
    pub const TRANSPOSE: Self = Self::plain("Transpose", 39);
    pub const TRANSPOSE_CONV: Self = Self::plain("TransposeConv", 67).with_options(49);

    pub const fn plain(name: &'static str, number: u8) -> Self {
        Self { name, number, options_type: 0, versions: [1, 2] }
    }

    const fn with_options(self, options_type: u8) -> Self {
        Self { options_type, ..self }
    }

    const fn since(self, versions: [i32; 2]) -> Self {
        Self { versions, ..self }
    }
}

/// That of `Conv2D` with groups.
pub const GROUPED_VERSION: i32 = 6;
