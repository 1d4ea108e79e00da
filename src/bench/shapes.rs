use serde::Serialize;

use crate::geometry::Padding;

/// A kernel family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub enum KernelOp {
    /// Depthwise convolution.
    Depthwise {
        /// Output channels for each input channel.
        multiplier: usize,
    },
    /// Dense convolution.
    Conv {
        /// Output channels.
        out_channels: usize,
    },
    /// Max-pool with a 64-bit argmax.
    MaxPool,
}

/// A problem to time the kernels on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KernelShape {
    /// What reports call it.
    #[serde(rename = "shape")]
    pub name: String,
    /// The kernels to run.
    #[serde(flatten)]
    pub op: KernelOp,
    /// Batch, rows, columns and channels.
    pub input: [usize; 4],
    /// The side of the window.
    pub window: usize,
    /// The stride along both axes.
    pub stride: usize,
    /// The padding.
    pub padding: Padding,
}

impl KernelShape {
    /// TensorFlow's depthwise and max-pool benchmark tables, layers of MobileNetV2 to V4, and one
    /// ordinary dense convolution, all at batch 32.
    pub fn standard() -> Vec<Self> {
        use Padding::{Same, Valid};
        let depthwise = |multiplier| KernelOp::Depthwise { multiplier };
        let (conv, pool) = (|out_channels| KernelOp::Conv { out_channels }, KernelOp::MaxPool);
        let table = [
            ("conv0", depthwise(8), 112, 3, 3, 1, Same),
            ("conv1", depthwise(1), 112, 64, 3, 1, Same),
            ("conv2", depthwise(1), 56, 128, 3, 1, Same),
            ("conv3", depthwise(1), 56, 128, 3, 2, Same),
            ("conv4", depthwise(1), 28, 128, 3, 1, Same),
            ("conv5", depthwise(1), 14, 512, 3, 1, Same),
            ("conv6", depthwise(1), 7, 1024, 3, 1, Same),
            ("conv7", depthwise(8), 112, 3, 3, 2, Same),
            ("conv8", depthwise(8), 112, 3, 3, 2, Valid),
            ("maxpool0", pool, 112, 64, 3, 2, Valid),
            ("maxpool1", pool, 56, 192, 3, 2, Valid),
            ("maxpool4", pool, 28, 352, 3, 2, Valid),
            ("maxpool10", pool, 14, 576, 3, 2, Valid),
            ("maxpool0_same", pool, 112, 64, 3, 2, Same),
            ("maxpool1_same", pool, 56, 192, 3, 2, Same),
            ("maxpool4_same", pool, 28, 352, 3, 2, Same),
            ("maxpool10_same", pool, 14, 576, 3, 2, Same),
            ("depthwise5x5", depthwise(1), 14, 240, 5, 1, Same),
            ("stem", conv(32), 224, 3, 3, 2, Same),
            ("expand112", conv(96), 112, 16, 1, 1, Same),
            ("project56", conv(24), 56, 144, 1, 1, Same),
            ("expand14", conv(576), 14, 96, 1, 1, Same),
            ("project7", conv(320), 7, 960, 1, 1, Same),
            ("fused56", conv(96), 56, 32, 3, 2, Same),
            ("dense28", conv(64), 28, 64, 3, 1, Same),
        ];
        let shapes = table.map(|(name, op, size, channels, window, stride, padding)| Self {
            name: name.to_owned(),
            op,
            input: [32, size, size, channels],
            window,
            stride,
            padding,
        });
        shapes.into()
    }
}

impl std::fmt::Display for KernelShape {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}
