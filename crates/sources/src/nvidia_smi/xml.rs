//! `nvidia-smi -q -x`: one document, or with `-l` many, one after another.

use std::io::BufReader;

use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::{Card, MigInstance};
use gputhrift_model::time::Millis;
use gputhrift_model::warning::Code;
use quick_xml::events::Event;

use super::Log;
use crate::collector::Collector;
use crate::error::SourceError;
use crate::files::Input;
use crate::progress::Progress;
use crate::table::dates::LogClock;

const DEEPEST: usize = 64;

#[derive(Default)]
struct Instance {
    id: String,
    sms: Option<u32>,
    memory_mib: Option<f64>,
    values: Vec<(Signal, f64)>,
}

#[derive(Default)]
struct Gpu {
    card: Card,
    values: Vec<(Signal, f64)>,
    instances: Vec<Instance>,
}

pub fn read(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(input.text(progress)?));
    let (mut log, mut clock) = (Log::new(collector), LogClock::new(&collector.options.zone));
    let (mut path, mut buffer): (Vec<String>, _) = Default::default();
    let (mut gpu, mut position, mut at, mut line) = (Gpu::default(), 0, None, 1);
    loop {
        let event = reader.read_event_into(&mut buffer);
        match event {
            Ok(Event::Start(_)) if path.len() == DEEPEST => {
                return Err(SourceError::at_line(&input.name, line, "the XML is nested more than 64 deep"));
            }
            Ok(Event::Start(tag)) => {
                path.push(tag.name().as_ref().to_owned());
                match path[path.len() - 1].as_str() {
                    "nvidia_smi_log" => (position, at) = (0, None),
                    "mig_device" => gpu.instances.push(Instance::default()),
                    _ => {}
                }
            }
            Ok(Event::End(_)) if path.pop().as_deref() == Some("gpu") && path.len() == 1 => {
                gpu.card.index = position.to_string();
                position += 1;
                add(std::mem::take(&mut gpu), at, &mut log)?;
            }
            Ok(Event::Text(text)) => {
                let text: &str = text.as_ref();
                line += text.matches('\n').count() as u64;
                match (&path.iter().skip(1).map(String::as_str).collect::<Vec<_>>()[..], text.trim()) {
                    (_, "") => {}
                    (["timestamp"], text) => {
                        at = clock.read(text).map_err(|cause| log.skipped.add(line, cause)).ok()
                    }
                    (["gpu", inside @ ..], text) => gpu.note(inside, text),
                    _ => {}
                }
            }
            Ok(Event::Eof) if path.is_empty() => break,
            Ok(Event::Eof) | Err(quick_xml::Error::Syntax(_)) if log.dated + log.undated > 0 => {
                collector.warn(
                    Code::BadRow,
                    format!("{} is cut off at line {line}; the GPUs before that were read.", input.name),
                );
                break;
            }
            Ok(Event::Eof) => return Err(SourceError::at_line(&input.name, line, "the XML is cut off")),
            Err(error) => {
                return Err(SourceError::at_line(
                    &input.name,
                    line,
                    format!("this is not well-formed XML: {error}"),
                ));
            }
            Ok(_) => {}
        }
        buffer.clear();
    }
    log.finish(&input.name, "nvidia-smi -q -x", "add -l 60 to log")
}

impl Gpu {
    fn note(&mut self, path: &[&str], text: &str) {
        let number = text.split(' ').next().and_then(|number| number.parse::<f64>().ok());
        let signal = match (path, self.instances.last_mut()) {
            (["product_name"], _) => return text.clone_into(&mut self.card.model),
            (["uuid"], _) => return text.clone_into(&mut self.card.uuid),
            (["minor_number"], _) => return self.card.device_file = text.parse().ok(),
            (["mig_devices", .., "gpu_instance_id"], Some(instance)) => {
                return text.clone_into(&mut instance.id);
            }
            (["mig_devices", .., "multiprocessor_count"], Some(instance)) => {
                return instance.sms = text.parse().ok();
            }
            (["mig_devices", _, "fb_memory_usage", "total"], Some(instance)) => {
                return instance.memory_mib = number;
            }
            (["mig_devices", _, "fb_memory_usage", "used"], Some(instance)) => {
                return instance.values.extend(number.map(|mib| (Signal::MemoryUsed, mib)));
            }
            (["utilization", "gpu_util"], _) => Signal::Utilisation,
            (["utilization", "memory_util"], _) => Signal::MemoryCopy,
            (["utilization", "encoder_util"], _) => Signal::Encoder,
            (["utilization", "decoder_util"], _) => Signal::Decoder,
            (["fb_memory_usage", "used"], _) => Signal::MemoryUsed,
            (["fb_memory_usage", "free"], _) => Signal::MemoryFree,
            (
                [
                    "power_readings" | "gpu_power_readings",
                    "power_draw" | "average_power_draw" | "instant_power_draw",
                ],
                _,
            ) => Signal::Power,
            (["power_readings" | "gpu_power_readings", "power_limit" | "current_power_limit"], _) => {
                Signal::PowerLimit
            }
            _ => return,
        };
        // The mean comes before the instant's draw, and is the better of the two.
        if self.values.iter().all(|&(known, _)| known != signal) {
            self.values.extend(number.map(|number| (signal, number)));
        }
    }
}

fn add(gpu: Gpu, at: Option<Millis>, log: &mut Log) -> Result<(), SourceError> {
    let collector = log.collector;
    let profiles =
        collector.options.catalog.find(&gpu.card.model).model().map_or(&[][..], |model| &model.mig);
    for instance in gpu.instances {
        // The XML gives an instance's size and not its profile.
        let distance = |gib: Option<f64>| {
            (gib.unwrap_or(0.0) * 1024.0 - instance.memory_mib.unwrap_or(0.0)).abs() as u32
        };
        let alike = profiles.iter().filter(|profile| profile.sms.is_some() && profile.sms == instance.sms);
        let profile = alike
            .min_by_key(|profile| distance(profile.memory_gib))
            .map(|profile| profile.profile.clone())
            .unwrap_or_default();
        log.add(gpu.card.clone(), Some(MigInstance { id: instance.id, profile }), at, &instance.values)?;
    }
    log.add(gpu.card, None, at, &gpu.values)
}
