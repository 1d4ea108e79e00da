use ndarray::Array1;

use crate::Var;
use crate::data::Dataset;
use crate::error::Result;
use crate::model::Preprocessing;

/// Some inputs of a data set, without their labels.
pub struct Sample<'a> {
    pub data: &'a dyn Dataset,
    pub members: Vec<usize>,
}

impl Dataset for Sample<'_> {
    fn len(&self) -> usize {
        self.members.len()
    }

    fn shape(&self) -> Vec<usize> {
        self.data.shape()
    }

    fn read(&self, index: usize, to: &mut [f32]) -> Result<()> {
        self.data.read(self.members[index], to)
    }
}

/// Takes a model's input back to pixels from 0 to 1, which is what a trace takes.
pub fn pixels_of(input: Var, Preprocessing { mean, std, .. }: &Preprocessing) -> Result<Var> {
    let [mean, std] = [mean, std].map(|values| input.tape().input(Array1::from(values.clone())));
    (input * std)? + mean
}
