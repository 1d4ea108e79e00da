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

macro_rules! codes {
    ($($name:ident $code:literal $options:literal $versions:expr;)*) => {
        /// A built-in op, under the name that TFLite Micro's resolver has for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code {
            $($name = $code,)*
        }

        impl Code {
            /// The number of its options' table, or 0 for an op that needs none.
            pub fn options_type(self) -> u8 {
                match self {
                    $(Self::$name => $options,)*
                }
            }

            /// The oldest that do all that we ask of it, in float and in int8.
            pub fn versions(self) -> [i32; 2] {
                match self {
                    $(Self::$name => $versions,)*
                }
            }
        }
    };
}

codes! {
    Abs 101 0 [1, 2];
    Add 0 11 [1, 2];
    AveragePool2D 1 5 [1, 2];
    BatchMatMul 126 101 [1, 2];
    Concatenation 2 10 [1, 2];
    Conv2D 3 1 [1, 3];
    DepthwiseConv2D 4 2 [2, 3];
    Dequantize 6 0 [2, 2];
    Div 42 29 [2, 2];
    Exp 47 0 [1, 2];
    Gather 36 23 [1, 2];
    Gelu 150 116 [1, 2];
    HardSwish 117 0 [1, 1];
    LeakyRelu 98 75 [1, 2];
    Log 73 0 [1, 2];
    LogSoftmax 50 0 [1, 2];
    Logistic 14 0 [1, 2];
    MaxPool2D 17 5 [1, 2];
    Maximum 55 0 [1, 2];
    Mean 40 27 [1, 2];
    Minimum 57 0 [1, 2];
    Mul 18 21 [1, 3];
    Pad 34 0 [1, 2];
    PadV2 60 0 [1, 2];
    Quantize 114 0 [1, 1];
    Relu 19 0 [1, 2];
    Relu6 21 0 [1, 2];
    Reshape 22 0 [1, 1];
    ResizeBilinear 23 15 [3, 3];
    ResizeNearestNeighbor 97 74 [1, 2];
    Slice 65 0 [1, 2];
    Softmax 25 9 [1, 2];
    Sqrt 75 0 [1, 2];
    Sub 41 28 [1, 2];
    Sum 74 27 [1, 2];
    Tanh 28 0 [1, 2];
    Transpose 39 0 [1, 2];
    TransposeConv 67 49 [1, 2];
}

/// That of `Conv2D` with groups.
pub const GROUPED_VERSION: i32 = 6;
