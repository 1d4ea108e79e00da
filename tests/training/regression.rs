//! A task of a program's own, for a model with two outputs of unlike shapes.

use mobigrad::data::{Arrays, Dataset};
use mobigrad::ndarray::{Array4, Axis};
use mobigrad::nn::{Conv2d, Layer, Linear, Model};
use mobigrad::train::{Examples, Measures, Scores, Task};
use mobigrad::{Result, Tensor, Var};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// It is to give each image's mean colour, and each pixel's red less its blue.
pub struct TwoHeads {
    means: Linear,
    map: Conv2d,
}
mobigrad::module!(TwoHeads { means, map });

pub fn two_heads() -> TwoHeads {
    TwoHeads { means: Linear::new(3, 3), map: Conv2d::new(3, 1, 1) }
}

impl Model for TwoHeads {
    fn outputs(&self, input: Var) -> Result<Vec<Var>> {
        Ok(vec![self.means.forward(input.clone().global_avg_pool()?)?, self.map.forward(input)?])
    }

    fn output_names(&self) -> Vec<String> {
        vec!["means".into(), "map".into()]
    }
}

pub fn pictures(count: usize, offset: f32) -> Arrays {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(count as u64);
    let images = Array4::from_shape_simple_fn((count, 2, 3, 3), || 4.0 * rng.random::<f32>() - 2.0);
    let means = images.sum_axis(Axis(1)).sum_axis(Axis(1)) / 6.0 + offset;
    let map =
        (&images.index_axis(Axis(3), 0) - &images.index_axis(Axis(3), 2)).insert_axis(Axis(3));
    Arrays::with_targets(images, [means.into_dyn(), map.into_dyn()]).unwrap()
}

pub struct Regression(pub &'static str);

impl Task for Regression {
    fn name(&self) -> String {
        self.0.to_owned()
    }

    fn loss(&self, outputs: Vec<Var>, batch: &Examples) -> Result<Var> {
        let [means, map] = [0, 1].map(|place| {
            let targets = outputs[place].tape().input(batch.targets(place)?);
            outputs[place].clone().mean_squared_error(&targets)
        });
        means? + map?
    }

    /// The errors of the map, of which images have different numbers.
    fn measure(&self, outputs: &[Tensor], batch: &Examples) -> Result<Measures> {
        let errors = &outputs[1].view() - &batch.targets(1)?.view();
        let rows = errors.outer_iter().zip(batch.members());
        Ok(rows
            .map(|(errors, member)| errors.iter().take(member % 7).map(|&it| it.into()).collect())
            .collect())
    }

    fn scores(&self, measures: &Measures, _: &dyn Dataset) -> Scores {
        assert!(measures.iter().enumerate().all(|(member, row)| row.len() == member % 7));
        let errors = measures.concat();
        let mean = |power| {
            (errors.iter().map(|it| it.abs().powi(power)).sum::<f64>() / errors.len() as f64) as f32
        };
        Scores::new(mean(2)).with_error("<mae>", mean(1))
    }
}
