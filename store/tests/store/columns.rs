use std::fs::File;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::*;
use arrow::ipc::reader::FileReader;
use refmap_store::{Error, MAX_GATHER_BYTES};

use crate::{load, new_store};

const ROWS: usize = 21;

/// Each column as it arrives, and as it should be stored.
fn every_type() -> Vec<(ArrayRef, ArrayRef)> {
    let numbers: ArrayRef = Arc::new((0..ROWS as i32).map(|n| (n % 4 != 1).then_some(n)).collect::<Int32Array>());
    let to = |array: &ArrayRef, data_type: &str| cast(array, &data_type.parse().unwrap()).unwrap();
    let text = to(&numbers, "Utf8");
    let lists = (0..ROWS).map(|n| (n % 5 != 2).then(|| (0..n as i32 % 4).map(Some)));
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let pairs = (0..ROWS as i32).map(|n| (n % 3 != 0).then_some([Some(n), None]));
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    let mut unions = [UnionBuilder::new_dense(), UnionBuilder::new_sparse()];
    for n in 0..ROWS as i32 {
        maps.keys().append_value(n.to_string());
        maps.values().append_value(n);
        maps.append(true).unwrap();
        for union in &mut unions {
            if n % 3 == 0 { union.append::<Int32Type>("a", n) } else { union.append::<Float64Type>("b", 0.5) }.unwrap();
        }
    }
    let primitives =
        ["Boolean", "Int8", "UInt16", "Float16", "Float64", "Date32", "Decimal128(20, 2)", "Decimal256(50, 2)"];
    let mut kept: Vec<ArrayRef> = primitives.map(|data_type| to(&numbers, data_type)).into();
    kept.extend([
        to(&text, "Binary"),
        to(&lists, "LargeList(Utf8)"),
        new_null_array(&DataType::Null, ROWS),
        Arc::new(FixedSizeBinaryArray::try_from_iter((0..ROWS as u8).map(|n| [n; 3])).unwrap()),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(pairs, 2)),
        Arc::new(StructArray::try_from(vec![("text", text.clone()), ("list", lists.clone())]).unwrap()),
        Arc::new(maps.finish()),
    ]);
    kept.extend(unions.map(|union| {
        // A union holds a miss as a null in one of its fields.
        let (fields, ids, offsets, children) = union.build().unwrap().into_parts();
        let fields = fields.iter().map(|(id, field)| (id, Arc::new(field.as_ref().clone().with_nullable(true))));
        Arc::new(UnionArray::try_new(fields.collect(), ids, offsets, children).unwrap()) as ArrayRef
    }));
    let run_ends = DataType::RunEndEncoded(
        Field::new("run_ends", DataType::Int32, false).into(),
        Field::new("values", DataType::Utf8, true).into(),
    );
    let mut columns: Vec<_> = kept.into_iter().map(|array| (array.clone(), array)).collect();
    columns.extend(["Utf8View", "LargeUtf8", "Dictionary(Int8, Utf8)"].map(|layout| (to(&text, layout), text.clone())));
    columns.push((cast(&text, &run_ends).unwrap(), text.clone()));
    columns.push((to(&lists, "ListView(Int32)"), lists.clone()));
    columns.push((to(&to(&lists, "List(Utf8)"), "List(Dictionary(Int8, Utf8))"), to(&lists, "List(Utf8)")));
    columns
}

#[test]
fn any_type_is_stored_as_one_valid_batch_and_gathered() {
    for (given, expected) in every_type() {
        let (_folder, store) = new_store();
        let batch = RecordBatch::try_from_iter([("c", given.clone())]).unwrap();
        let cuts = [(3, 5), (0, 0), (1, 20), (9, 3)];
        let table = load(&store, &cuts.map(|(start, rows)| batch.slice(start, rows)), &[]);
        let slices = cuts.map(|(start, rows)| expected.slice(start, rows));
        let expected = concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap();

        let read: Vec<_> =
            FileReader::try_new(File::open(table.path()).unwrap(), None).unwrap().map(Result::unwrap).collect();
        assert_eq!(read.len(), 1);
        assert_eq!(read[0].column(0), &expected, "{}", given.data_type());
        let rows = UInt32Array::from(vec![Some(27), None, Some(0), Some(6), Some(6)]);
        assert_eq!(&table.gather(0, &rows).unwrap(), &take(&expected, &rows, None).unwrap(), "{}", given.data_type());
    }
}

#[test]
fn many_rows_of_text_are_gathered_whatever_its_length() {
    let (_folder, store) = new_store();
    for (rows, longest) in [1, 3, 3000].into_iter().flat_map(|rows| [0, 16, 17, 32, 33, 48, 49].map(|n| (rows, n))) {
        let value = |row: usize| match (longest + row * 7) % (longest + 1) {
            length @ 2.. => format!("é{}", &format!("{row:x<49}")[..length - 2]),
            length => "y".repeat(length),
        };
        let text: ArrayRef = Arc::new((0..rows).map(|row| (row % 5 != 1).then(|| value(row))).collect::<StringArray>());
        let table = load(&store, &[RecordBatch::try_from_iter([("c", text.clone())]).unwrap()], &[]);
        let picked: UInt32Array = (0..5000).map(|n| (n % 11 != 3).then_some(n * 13 % rows as u32)).collect();
        for picked in [picked.slice(3, 4990), (0..5000).map(|_| rows as u32 - 1).collect()] {
            let gathered = table.gather(0, &picked).unwrap();
            gathered.to_data().validate_full().unwrap();
            assert_eq!(&gathered, &take(&text, &picked, None).unwrap(), "{rows} rows of up to {longest} bytes");
        }
    }
}

#[test]
fn text_past_two_gibibytes_is_stored_whole_and_gathered_in_parts() {
    let (_folder, store) = new_store();
    let filler = "x".repeat(1 << 20);
    let block =
        RecordBatch::try_from_iter([("text", Arc::new(StringArray::from(vec![&*filler; 8])) as ArrayRef)]).unwrap();
    let mut batches = vec![block; 257];
    batches.push(RecordBatch::try_from_iter([("text", create_array!(Utf8, ["last"]) as ArrayRef)]).unwrap());
    let table = load(&store, &batches, &[]);
    assert_eq!(table.stored().column(0).data_type(), &DataType::LargeUtf8);
    assert_eq!(table.gather(0, &vec![2056].into()).unwrap().as_string::<i32>().value(0), "last");

    let many = UInt32Array::from(vec![2055; 100]);
    assert!(matches!(table.gather(0, &many), Err(Error::GatherTooLarge { .. })));
    let parts = table.gather_batches(&[0], &many).unwrap();
    assert_eq!(parts.iter().map(RecordBatch::num_rows).sum::<usize>(), 100);
    assert!(parts.iter().all(|part| part.num_rows() * filler.len() <= MAX_GATHER_BYTES));
}
