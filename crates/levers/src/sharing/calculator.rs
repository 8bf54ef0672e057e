//! The web form of `gputhrift whatif sharing`. The planner runs the simulation.

use crate::whatif::{Field, FieldRule, GPU_MODEL, RATIO};

pub fn fields() -> Vec<Field> {
    let replicas = FieldRule::whole_number(1, 10_000);
    // The defaults are only what the form starts with.
    let required = |field: Field| Field { is_required: true, ..field };
    let memory = FieldRule::number(0.0, 4_096.0).or("10").labeled("Memory each (GiB)");
    vec![
        required(Field::new::<String>("gpu", "The GPU model", GPU_MODEL.or("h100"))),
        required(Field::new::<u32>("count", "The number of workloads", replicas.or("4").labeled("Workloads"))),
        required(Field::new::<f64>("memory", "The GPU memory of each workload, in GiB", memory)),
        Field::new::<f64>(
            "compute",
            "The fraction of a GPU that each needs while it is active",
            RATIO.or("1").labeled("GPU fraction each"),
        ),
        Field::new::<f64>(
            "duty",
            "The fraction of the time that each is active",
            RATIO.or("0.1").labeled("Time active"),
        ),
        Field::new::<u32>("cards", "The number of GPUs that they share", replicas.or("1").labeled("GPUs")),
    ]
}
