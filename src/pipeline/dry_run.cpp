#include "pipeline/dry_run.h"

#include "checkpoint/hub.h"
#include "pipeline/job.h"

namespace bitwright {

View dry_run(const Request& request, bool writes, Journal& journal) {
  if (request.options.model.empty()) refuse("--dry-run needs a MODEL");
  const ScratchFolder scratch(fs::temp_directory_path());
  const Outline outline =
      outline_model(request.options.model, scratch.path(), journal, Source::check_config);
  Forecast forecast = Job(request, outline.folder, scratch, writes, journal).prepare();
  forecast.download_bytes = outline.download_bytes;
  return forecast_view(forecast, journal.warnings());
}

}  // namespace bitwright
