#pragma once

// Pieces of a page that needs no network and no script. Arguments are plain text unless they are
// called `markup`.

#include <string>
#include <string_view>

#include "report/table.h"

namespace bitwright::html {

/// How every page begins.
inline constexpr std::string_view kOpening = R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="generator" content="bitwright">
)";

std::string escape(const std::string& text);

std::string element(std::string_view tag, const std::string& text);

/// A table that scrolls sideways by itself if the screen is narrow.
std::string table_of(const std::string& markup, std::string_view kind);

/// The first row is the heading.
std::string table(const TextRows& rows);

/// The attribute that tints an element, from 0 for not at all to 1.
std::string tint(double strength);

std::string page(const std::string& title, const std::string& markup);

}  // namespace bitwright::html
