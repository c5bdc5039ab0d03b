package padtf

import java.nio.ByteBuffer
import kotlin.math.abs
import kotlin.math.sqrt

/** A tracked face. [landmarks] are x and y of the eyes, the nose and the mouth corners, the image's left first. */
internal class Face(val box: Padtf.Box, landmarks: FloatArray, private val signature: DoubleArray) {
    val height = box.bottom.toDouble() - box.top

    /**
     * x in `nose - eyes = x * (second eye - first eye) + y * (mouth - eyes)`. No affine map of a flat image changes it.
     * It is positive for a turn to the subject's own left, and not finite if the eyes and the mouth are collinear.
     */
    val parallax: Double

    /** The eye distance, perpendicular to the line from the eyes to the mouth, in lengths of that line. */
    val aspectRatio: Double

    init {
        fun getOffset(from: List<Int>, to: List<Int>) = List(2) { axis ->
            to.map { landmarks[2 * it + axis] }.average() - from.map { landmarks[2 * it + axis] }.average()
        }
        val eyes = listOf(0, 1)
        val (downX, downY) = getOffset(eyes, listOf(3, 4))
        fun projectAcross(vector: List<Double>) =
            (vector[0] * downY - vector[1] * downX) / (downX * downX + downY * downY)
        aspectRatio = projectAcross(getOffset(listOf(0), listOf(1)))
        parallax = projectAcross(getOffset(eyes, listOf(2))) / aspectRatio
    }

    /** The squared Hellinger distance of the signatures: 0 for equal histograms, and 1 for disjoint ones. */
    fun computeSignatureDistance(other: Face) = 1 - signature.indices.sumOf { signature[it] * other.signature[it] }
}

/** Why a frame cannot be scored. With one that is not [isTrackable], the landmarks are missing or unreliable. */
internal enum class Issue(val guidance: Guidance, val isTrackable: Boolean = false) {
    NO_FACE(Guidance.SHOW_FACE),
    MULTIPLE_FACES(Guidance.ONE_FACE),
    TOO_SMALL(Guidance.MOVE_CLOSER),
    TOO_DARK(Guidance.MORE_LIGHT),
    CUT_OFF(Guidance.CENTER_FACE),
    TOO_CLOSE(Guidance.MOVE_BACK, isTrackable = true),
    TOO_BLURRED(Guidance.HOLD_STILL, isTrackable = true),
    UNKNOWN(Guidance.HOLD_STILL),
}

/** One frame of a session. [face] is null unless the frame has exactly one face with reliable landmarks. */
internal class Observation(val timestamp: Double, val issue: Issue?, val face: Face?)

/** An unmirrored RGBA camera buffer. The properties are the arguments of [Padtf.predict]. */
class CameraFrame(val rgba: ByteBuffer, val width: Int, val height: Int, val rowStride: Int, val rotationDegrees: Int) {
    private val uprightWidth = if (rotationDegrees % 180 == 0) width else height
    private val uprightHeight = if (rotationDegrees % 180 == 0) height else width

    internal fun copy(): CameraFrame {
        val bytes = ByteBuffer.allocate(rgba.limit()).put(rgba.duplicate().apply { position(0) }).apply { rewind() }
        return CameraFrame(bytes, width, height, rowStride, rotationDegrees)
    }

    internal fun createObservation(detection: Padtf.Result, timestamp: Double): Observation {
        val issue = when (detection.verdict) {
            Padtf.Verdict.NO_FACE -> if (isDark()) Issue.TOO_DARK else Issue.NO_FACE
            Padtf.Verdict.MULTIPLE_FACES -> Issue.MULTIPLE_FACES
            Padtf.Verdict.LOW_QUALITY -> Issue.entries.find { it.name == detection.reason.name } ?: Issue.UNKNOWN
            Padtf.Verdict.ATTACK, Padtf.Verdict.BONA_FIDE -> null
        }
        val (box, landmarks) = detection.box to detection.landmarks
        if (issue?.isTrackable == false || box == null || landmarks == null) return Observation(timestamp, issue, null)
        return Observation(timestamp, issue, Face(box, landmarks, computeSignature(box)))
    }

    /** The square root of a normalized color histogram of the head, as in padtf/runtime/observation.py. */
    internal fun computeSignature(box: Padtf.Box): DoubleArray {
        val side = SIGNATURE_SCALE * (box.bottom.toDouble() - box.top)
        fun getCoordinates(start: Float, end: Float, size: Int) = List(SIGNATURE_SAMPLES) {
            ((start.toDouble() + end) / 2 + ((it + 0.5) / SIGNATURE_SAMPLES - 0.5) * side).toInt().coerceIn(0, size - 1)
        }
        val columns = getCoordinates(box.left, box.right, uprightWidth)
        val samples = getCoordinates(box.top, box.bottom, uprightHeight)
            .flatMap { y -> columns.map { x -> IntArray(3) { readLevel(x, y, it) } } }
        val meanLuminance = samples.sumOf { it.average() } / samples.size + LUMINANCE_OFFSET
        val histogram = DoubleArray(SIGNATURE_BANDS * SIGNATURE_BINS * SIGNATURE_BINS * SIGNATURE_BINS)
        samples.forEachIndexed { sampleIndex, (red, green, blue) ->
            val luminance = (red + green + blue) / 3.0 + LUMINANCE_OFFSET
            val coordinates = doubleArrayOf(
                luminance / (luminance + meanLuminance),
                0.5 + (red - green) / luminance,
                0.5 + (blue - green) / luminance,
            )
            // Each pixel is split between the two nearest bins of each coordinate. The bits of `corner` select them.
            for (corner in 0 until 8) {
                var index = sampleIndex * SIGNATURE_BANDS / samples.size
                var weight = 1.0
                coordinates.forEachIndexed { axis, coordinate ->
                    val position = coordinate.coerceIn(0.0, 1.0) * (SIGNATURE_BINS - 1)
                    val bin = minOf(position.toInt(), SIGNATURE_BINS - 2) + (corner shr axis and 1)
                    index = index * SIGNATURE_BINS + bin
                    weight *= 1 - abs(position - bin)
                }
                histogram[index] += weight
            }
        }
        return DoubleArray(histogram.size) { sqrt(histogram[it] / samples.size) }
    }

    private fun isDark() = (0 until uprightHeight step 16)
        .flatMap { y -> (0 until uprightWidth step 16).flatMap { x -> List(3) { readLevel(x, y, it) } } }
        .average() < MIN_FRAME_BRIGHTNESS

    /** [x] and [y] are upright coordinates. */
    private fun readLevel(x: Int, y: Int, channel: Int): Int {
        val offset = when (rotationDegrees) {
            0 -> y * rowStride + 4 * x
            90 -> (height - 1 - x) * rowStride + 4 * y
            180 -> (height - 1 - y) * rowStride + 4 * (width - 1 - x)
            else -> x * rowStride + 4 * (width - 1 - y)
        }
        return rgba.get(offset + channel).toInt() and 0xFF
    }

    private companion object {
        const val SIGNATURE_SAMPLES = 32 // Sampled pixels per side.
        const val SIGNATURE_BANDS = 4
        const val SIGNATURE_BINS = 6
        const val LUMINANCE_OFFSET = 8.0
        const val SIGNATURE_SCALE = 2.0 // Side of the sampled square, in box heights.
        const val MIN_FRAME_BRIGHTNESS = 28.0
    }
}
