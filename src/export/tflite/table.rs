//! Flatbuffer tables, as lists of their fields in the schema's order.

use flatbuffers::{
    FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset,
};

#[derive(Clone, Copy)]
pub enum Field {
    /// It has the schema's default.
    Unset,
    Byte(u8),
    Int(i32),
    Float(f32),
    /// A table, a vector or a string that is written already.
    Link(WIPOffset<UnionWIPOffset>),
}

impl From<usize> for Field {
    fn from(number: usize) -> Self {
        Self::Int(number as i32)
    }
}

/// It takes no room, and aligns what is written before it.
#[repr(align(16))]
struct Alignment;

impl Push for Alignment {
    type Output = Self;

    unsafe fn push(&self, _: &mut [u8], _: usize) {}
}

#[derive(Default)]
pub struct Tables(FlatBufferBuilder<'static>);

impl Tables {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(FlatBufferBuilder::with_capacity(bytes))
    }

    pub fn table(&mut self, fields: &[Field]) -> Field {
        let start = self.0.start_table();
        for (slot, &field) in (0..).map(field_index_to_field_offset).zip(fields) {
            match field {
                Field::Unset => {}
                Field::Byte(byte) => self.0.push_slot_always(slot, byte),
                Field::Int(int) => self.0.push_slot_always(slot, int),
                Field::Float(float) => self.0.push_slot_always(slot, float),
                Field::Link(link) => self.0.push_slot_always(slot, link),
            }
        }
        Field::Link(self.0.end_table(start).as_union_value())
    }

    pub fn text(&mut self, text: &str) -> Field {
        Field::Link(self.0.create_string(text).as_union_value())
    }

    pub fn numbers<T: Push<Output: 'static>>(&mut self, numbers: &[T]) -> Field {
        Field::Link(self.0.create_vector(numbers).as_union_value())
    }

    pub fn ints(&mut self, numbers: &[usize]) -> Field {
        self.numbers(&Vec::from_iter(numbers.iter().map(|&number| number as i32)))
    }

    pub fn list(&mut self, tables: &[Field]) -> Field {
        let links = tables
            .iter()
            .filter_map(|&it| if let Field::Link(link) = it { Some(link) } else { None });
        self.numbers(&Vec::from_iter(links))
    }

    /// Bytes that start on a multiple of 16, as kernels want their weights.
    pub fn aligned(&mut self, bytes: &[u8]) -> Field {
        self.0.push(Alignment);
        for _ in bytes.len()..bytes.len().next_multiple_of(align_of::<Alignment>()) {
            self.0.push(0u8);
        }
        self.numbers(bytes)
    }

    pub fn finish(mut self, root: &[Field], identifier: &str) -> Vec<u8> {
        let Field::Link(root) = self.table(root) else { unreachable!("a table is a link") };
        self.0.finish(root, Some(identifier));
        let (mut bytes, start) = self.0.collapse();
        bytes.drain(..start);
        bytes
    }
}
