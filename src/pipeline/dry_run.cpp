#include "pipeline/dry_run.h"

#include "pipeline/job.h"

namespace bitwright {

View dry_run(const Context& context, const Request& request, bool writes, Journal& journal) {
  if (request.options.model.empty()) refuse("--dry-run needs a MODEL");
  const ScratchFolder scratch(fs::temp_directory_path());
  const ModelFolder outline =
      outline_folder(request.options.model, request.chat_template, scratch.path(), journal);
  Forecast forecast = Job(context, request, outline, scratch, writes, journal).prepare();
  forecast.download_bytes = outline.download_bytes;
  return forecast_view(forecast, journal.warnings());
}

}  // namespace bitwright
