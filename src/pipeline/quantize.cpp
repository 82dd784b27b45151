#include "checkpoint/hub.h"
#include "pipeline/job.h"
#include "report/views.h"

namespace bitwright {
namespace {

void protect_inputs(const Output& output, const QuantizeOptions& options) {
  for (const fs::path& file : options.calibration) output.protect(file, "a --calibration file");
  output.protect(options.resources.work, "the --work folder");
  for (const fs::path& file : {options.goal.plan, options.costs}) {
    std::error_code absent;  // the record is the one input that a new run may replace
    if (!fs::equivalent(file, record_path(options.out), absent))
      output.protect(file, file.string());
  }
}

}  // namespace

Outcome quantize(const QuantizeOptions& options, const Listener& listener) {
  return run_command(listener, [&](Journal& journal) {
    const Request request = parse_request(options);
    use_resources(options.resources);
    // Told first, so that nobody is advised to --force an OUT that is the source.
    if (fs::is_directory(options.model)) Output(options.out, true).protect_model(options.model);
    Output output(options.out, options.force);
    protect_inputs(output, options);
    const fs::path work = work_parent(options.resources.work, output.neighbourhood());
    const fs::path model = resolve_model(options.model, journal, Source::check_config);
    output.protect_model(model);

    Job job(request, model, work, journal);
    job.choose();
    job.write(output);
    job.verify(output);
    const Record record = job.record();
    View summary = summary_view(record);
    write_record(record_path(output.staged()), record);
    output.commit();
    journal.note("wrote " + options.out.string());
    return summary;
  });
}

}  // namespace bitwright
