//! `gputhrift whatif nodes`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::count;

use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, FieldRule, GPU_PRICE, POSITIVE, inputs, monthly_saving,
};

inputs! {
    pub struct Inputs {
        /// The number of nodes that you rent now
        nodes: u32 = FieldRule::whole_number(1, 1_000_000),
        /// The number of GPUs that workloads hold on those nodes
        used_gpus: f64 = AMOUNT,
        /// The number of GPUs in one node
        gpus_per_node: u32 = FieldRule::whole_number(1, 1_024).or("8"),
        /// The number of CPUs that one node offers
        cpus_per_node: Option<f64> = POSITIVE.requires(&["cpus-per-gpu"]),
        /// The number of CPUs that workloads request with each GPU
        cpus_per_gpu: Option<f64> = POSITIVE.requires(&["cpus-per-node"]),
        /// The number of GPUs that a commitment pays for, whether they run or not
        committed_gpus: f64 = AMOUNT.or("0"),
        /// The on-demand price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, _: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let nodes = f64::from(self.nodes);
        let size = f64::from(self.gpus_per_node);
        let by_cpus = self.cpus_per_node.zip(self.cpus_per_gpu).map(|(offered, asked)| (offered / asked).floor());
        let usable = by_cpus.unwrap_or(size).min(size);
        if usable == 0.0 || self.used_gpus > nodes * usable {
            return Err(CalculatorError::no_answer(format!(
                "the used GPUs do not fit on these nodes, where workloads can use {usable} GPUs of each. Check \
                 --used-gpus and --nodes"
            )));
        }
        let needed = (self.used_gpus / usable).ceil();
        let on_demand = |nodes: f64| (nodes * size - self.committed_gpus).max(0.0);
        let released = on_demand(nodes) - on_demand(needed);
        let mut summary = format!("The work fits on {}, so {} can go.", count(needed as usize, "node"), nodes - needed);
        if released < (nodes - needed) * size {
            summary += " The GPUs under the commitment are paid for either way.";
        }
        Ok(Answer {
            summary,
            figures: vec![
                Unit::Count.figure("nodes_needed", "Nodes needed", needed),
                Unit::Count.figure("stranded_gpus", "GPUs stranded on those nodes", needed * (size - usable)),
                Unit::Count.figure("gpus_released", "On-demand GPUs released", released),
                monthly_saving(self.gpu_price.map(|price| price * released * HOURS_PER_MONTH)),
            ],
            assumptions: vec![
                "The demand is steady, every workload can move, and the workloads fill the nodes without gaps. \
                 This is the most that packing can save."
                    .to_owned(),
            ],
        })
    }
}
